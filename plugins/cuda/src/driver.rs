//! The few driver calls that need no context.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::ManuallyDrop;

use libloading::Library;
use mca_core::machine::PciAddress;

const NOT_INITIALIZED: c_uint = 3;
const STUB: c_uint = 34;
const NO_DEVICE: c_uint = 100;

type CUdevice = c_int;
type Init = unsafe extern "C" fn(c_uint) -> c_uint;
type GetCount = unsafe extern "C" fn(*mut c_int) -> c_uint;
type Get = unsafe extern "C" fn(*mut CUdevice, c_int) -> c_uint;
type GetBusId = unsafe extern "C" fn(*mut c_char, c_int, CUdevice) -> c_uint;
type GetUuid = unsafe extern "C" fn(*mut [u8; 16], CUdevice) -> c_uint;

/// The library, which is never unloaded.
pub(crate) struct Driver(ManuallyDrop<Library>);

impl Driver {
    pub(crate) fn load() -> Result<Self, String> {
        // SAFETY: this loads the vendor's library, whose constructors we have to trust.
        let open = |name| unsafe { Library::new(name) };
        // Programs link to the first name. The second may be the toolkit's stub.
        let library = open("libcuda.so.1").or_else(|error| open("libcuda.so").map_err(|_| error));
        let library =
            library.map_err(|error| format!("the CUDA driver is not installed ({error})"))?;
        Ok(Self(ManuallyDrop::new(library)))
    }

    /// Whether this process has called `cuInit`.
    pub(crate) fn is_started(&self) -> bool {
        let (mut count, mut code) = (0, NOT_INITIALIZED);
        let ask = |get: GetCount| {
            // SAFETY: `count` outlives the call.
            code = unsafe { get(&mut count) };
            code
        };
        // SAFETY: the type is cuda.h's.
        let _ = unsafe { self.call("cuDeviceGetCount", ask) };
        code != NOT_INITIALIZED
    }

    pub(crate) fn start(&self) -> Result<(), String> {
        // SAFETY: the type is cuda.h's, and 0 is the only valid flag.
        unsafe { self.call("cuInit", |init: Init| init(0)) }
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
            let mut uuid = [0; 16];
            // SAFETY: both versions have this type in cuda.h, and `uuid` outlives the call.
            unsafe { self.call(name, |get: GetUuid| get(&mut uuid, device)) }?;
            Ok(uuid.map(|byte| format!("{byte:02x}")).concat())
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
        // SAFETY: the caller vouches for `F`.
        let function = unsafe { self.0.get::<F>(name.as_bytes()) };
        let function = function.map_err(|_| format!("the CUDA driver lacks {name}; update it"))?;
        match with(*function) {
            0 => Ok(()),
            NO_DEVICE => Err("CUDA sees no device".to_owned()),
            STUB => Err("libcuda is the toolkit's stub; take it off LD_LIBRARY_PATH".to_owned()),
            code => Err(format!("{name} failed with CUDA error {code}")),
        }
    }
}
