//! Data Direct: a second PCI function of a NIC, beside a GPU, through which that GPU's traffic passes.
//!
//! Sysfs does not say which NIC such a function serves, so libmlx5 is asked, on a host that has one.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use mca_core::machine::{Machine, PciAddress, PciDevice};

pub(super) const LIBRARY: &str = "libmlx5.so.1";
const VENDOR_AND_DEVICE: (u16, u16) = (0x15b3, 0x2100);

/// Gives each such NIC the bridges of its second function, since only the way to a GPU is told from those.
pub(super) fn apply(library: &OsStr, machine: &mut Machine) {
    let is_second = |device: &PciDevice| (device.vendor, device.device) == VENDOR_AND_DEVICE;
    if !machine.pci_devices.iter().any(is_second) {
        return;
    }
    let pairs =
        pairs(library).inspect_err(|error| tracing::debug!("Data Direct is not seen: {error}"));
    let pairs = pairs.unwrap_or_default();
    for nic in &mut machine.nics {
        let second = nic.rdma.as_ref().and_then(|port| pairs.get(&port.device));
        let mut devices = machine.pci_devices.iter().map(|device| &device.location);
        if let Some(place) = second.and_then(|&pci| devices.find(|place| place.pci == Some(pci))) {
            nic.location.bridges.clone_from(&place.bridges);
        }
    }
}

type Handle = *mut c_void;

/// The second function of each verbs device that has one.
fn pairs(library: &OsStr) -> Result<BTreeMap<String, PciAddress>, libloading::Error> {
    // SAFETY: this loads the vendor's library, whose constructors we have to trust.
    let library = unsafe { Library::open(Some(library), RTLD_NOW | RTLD_LOCAL) }?;
    // It has registered itself with libibverbs, whose calls it brings along, so it must stay.
    let library = std::mem::ManuallyDrop::new(library);
    let mut pairs = BTreeMap::new();
    // SAFETY: the types are those of verbs.h and mlx5dv.h. The list holds `count` devices until it is freed, each
    // name is a C string, a context is used only while it is open, and `path` is longer than the length given.
    unsafe {
        let list = library
            .get::<unsafe extern "C" fn(*mut c_int) -> *mut Handle>(b"ibv_get_device_list")?;
        let free = library.get::<unsafe extern "C" fn(*mut Handle)>(b"ibv_free_device_list")?;
        let name =
            library.get::<unsafe extern "C" fn(Handle) -> *const c_char>(b"ibv_get_device_name")?;
        let open = library.get::<unsafe extern "C" fn(Handle) -> Handle>(b"ibv_open_device")?;
        let close = library.get::<unsafe extern "C" fn(Handle) -> c_int>(b"ibv_close_device")?;
        let is_mlx5 =
            library.get::<unsafe extern "C" fn(Handle) -> bool>(b"mlx5dv_is_supported")?;
        let second = library.get::<unsafe extern "C" fn(Handle, *mut c_char, usize) -> c_int>(
            b"mlx5dv_get_data_direct_sysfs_path",
        )?;
        let mut count = 0;
        let devices = list(&mut count);
        if devices.is_null() {
            return Ok(pairs);
        }
        let all = std::slice::from_raw_parts(devices, count.try_into().unwrap_or(0));
        for &device in all.iter().filter(|&&device| is_mlx5(device)) {
            let context = open(device);
            if context.is_null() {
                continue;
            }
            let mut path = [0u8; 4096];
            let has_one = second(context, path.as_mut_ptr().cast(), path.len() - 1) == 0;
            close(context);
            if let Some(address) = last_address(&path).filter(|_| has_one) {
                pairs.insert(
                    CStr::from_ptr(name(device)).to_string_lossy().into(),
                    address,
                );
            }
        }
        free(devices);
    }
    Ok(pairs)
}

fn last_address(path: &[u8]) -> Option<PciAddress> {
    let path = CStr::from_bytes_until_nul(path).ok()?.to_str().ok()?;
    path.rsplit('/').next()?.parse().ok()
}
