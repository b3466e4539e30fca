//! The few driver calls that need no context.
//!
//! cudarc finds the library. Its wrappers panic on a missing symbol and hold results in an enum
//! that a newer driver can overrun, so the calls are looked up here and return plain numbers.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint};

use cudarc::driver::sys::{self, CUdevice, CUresult, CUuuid};
use mca_core::machine::PciAddress;

type Init = unsafe extern "C" fn(c_uint) -> c_uint;
type GetCount = unsafe extern "C" fn(*mut c_int) -> c_uint;
type Get = unsafe extern "C" fn(*mut CUdevice, c_int) -> c_uint;
type GetBusId = unsafe extern "C" fn(*mut c_char, c_int, CUdevice) -> c_uint;
type GetUuid = unsafe extern "C" fn(*mut CUuuid, CUdevice) -> c_uint;

/// Proof that the library is loaded and initialised.
pub(crate) struct Driver(());

impl Driver {
    pub(crate) fn start() -> Result<Self, String> {
        // SAFETY: this loads the vendor's library, whose constructors we have to trust.
        if !unsafe { sys::is_culib_present() } {
            return Err("the CUDA driver, libcuda.so.1, is not installed".to_owned());
        }
        let driver = Self(());
        // SAFETY: the type is cuda.h's, and 0 is the only valid flag.
        unsafe { driver.call("cuInit", |init: Init| init(0)) }?;
        Ok(driver)
    }

    pub(crate) fn device_count(&self) -> Result<u32, String> {
        let mut count = 0;
        // SAFETY: the type is cuda.h's, and `count` outlives the call.
        unsafe { self.call("cuDeviceGetCount", |get: GetCount| get(&mut count)) }?;
        Ok(count.try_into().unwrap_or(0))
    }

    pub(crate) fn pci_address(&self, ordinal: u32) -> Result<PciAddress, String> {
        let device = self.device(ordinal)?;
        let mut text = [0u8; 32];
        let fill = text.as_mut_ptr().cast();
        // SAFETY: the type is cuda.h's, and `text` is longer than the length given.
        unsafe { self.call("cuDeviceGetPCIBusId", |get: GetBusId| get(fill, 31, device)) }?;
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
        let address = text.to_string_lossy().parse();
        address.map_err(|error| format!("the CUDA driver's answer {error}"))
    }

    /// The card's UUID and, on a MIG instance, its own, as plain hexadecimal digits.
    pub(crate) fn uuids(&self, ordinal: u32) -> Result<Vec<String>, String> {
        let device = self.device(ordinal)?;
        let read = |name| {
            let mut uuid = CUuuid { bytes: [0; 16] };
            // SAFETY: both versions have this type in cuda.h, and `uuid` outlives the call.
            unsafe { self.call(name, |get: GetUuid| get(&mut uuid, device)) }?;
            Ok(uuid.bytes.map(|byte| format!("{byte:02x}")).concat())
        };
        match (read("cuDeviceGetUuid"), read("cuDeviceGetUuid_v2")) {
            (Err(error), Err(_)) => Err(error),
            (card, instance) => Ok(card.into_iter().chain(instance).collect()),
        }
    }

    fn device(&self, ordinal: u32) -> Result<CUdevice, String> {
        let mut device = 0;
        // SAFETY: the type is cuda.h's, and `device` outlives the call.
        unsafe { self.call("cuDeviceGet", |get: Get| get(&mut device, ordinal as c_int)) }?;
        Ok(device)
    }

    /// # Safety
    ///
    /// `F` is the type of the function `name`.
    unsafe fn call<F: Copy>(
        &self,
        name: &str,
        with: impl FnOnce(F) -> c_uint,
    ) -> Result<(), String> {
        const NO_DEVICE: c_uint = CUresult::CUDA_ERROR_NO_DEVICE as c_uint;
        const STUB: c_uint = CUresult::CUDA_ERROR_STUB_LIBRARY as c_uint;
        // SAFETY: `start` saw the library load, it is never unloaded, and the caller vouches for `F`.
        let function = unsafe { sys::culib().get::<F>(name.as_bytes()) };
        let function = function.map_err(|_| format!("the CUDA driver lacks {name}; update it"))?;
        match with(*function) {
            0 => Ok(()),
            NO_DEVICE => Err("CUDA sees no device".to_owned()),
            STUB => Err("libcuda is the toolkit's stub; take it off LD_LIBRARY_PATH".to_owned()),
            code => Err(format!("{name} failed with CUDA error {code}")),
        }
    }
}
