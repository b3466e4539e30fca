//! Buffers on the host, or on a GPU.

use mca_runtime::{Buffer, DeviceBuffer, Gpu, TransferError};

/// A buffer whose pages really exist, and are not the kernel's shared page of zeros.
pub(crate) fn touched(size: usize) -> Vec<u8> {
    vec![0x5a; size]
}

/// One that holds `bytes`.
pub(crate) fn filled(gpu: Option<&Gpu>, bytes: Vec<u8>) -> Result<Buffer, TransferError> {
    match gpu {
        Some(gpu) => refill(DeviceBuffer::new(gpu, bytes.len())?.into(), &bytes),
        None => Ok(bytes.into()),
    }
}

/// The same one, with as many other bytes.
pub(crate) fn refill(buffer: Buffer, bytes: &[u8]) -> Result<Buffer, TransferError> {
    match buffer.into_owner::<DeviceBuffer>() {
        Ok(mut on_gpu) => on_gpu.write(0, bytes).map(|()| on_gpu.into()),
        Err(mut on_host) => {
            on_host.bytes_mut().copy_from_slice(bytes);
            Ok(on_host)
        }
    }
}

pub(crate) fn contents(buffer: Buffer) -> Result<Vec<u8>, TransferError> {
    let Some(on_gpu) = buffer.on_gpu() else {
        return Ok(buffer.into_vec());
    };
    let mut bytes = vec![0; on_gpu.len()];
    on_gpu.read(0, &mut bytes).map(|()| bytes)
}
