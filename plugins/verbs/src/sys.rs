//! Owners of libibverbs' objects. Each keeps alive whatever it was made from. All may be used from any thread.

#![allow(unsafe_code)]

mod completions;
mod events;
mod gpu;
mod memory;
mod partition;
mod queues;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::{offset_of, transmute, zeroed};
use std::ptr::NonNull;
use std::sync::{Arc, Once};

use rdma_sys as ibv;

use crate::settings::Settings;

pub(crate) use completions::{Completion, Completions};
pub(crate) use events::{Event, Events};
pub(crate) use memory::{Buffers, Piece, Registration, Rights};
pub(crate) use partition::can_talk;
pub(crate) use queues::{AddressHandle, Path, Place, QueuePair, SharedReceives, Work};

/// An object of libibverbs, and the function that destroys it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just returned: an object for `destroy`, or null with `errno` set.
    unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        doing: &str,
    ) -> Result<Self, String> {
        NonNull::new(made)
            .map(|made| Self(made, destroy))
            .ok_or_else(|| failure(doing, &io::Error::last_os_error()))
    }

    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and whatever was made from it has gone.
        unsafe { (self.1)(self.raw()) };
    }
}

fn failure(doing: &str, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::OutOfMemory => "; raise the limit on locked memory (`ulimit -l`)",
        ErrorKind::PermissionDenied => "; this user needs access to /dev/infiniband",
        ErrorKind::TimedOut => "; check that the two ports can reach each other",
        _ => "",
    };
    format!("cannot {doing}: {}{remedy}", mca_sys::explain(error))
}

/// The result of a call that returns an error number.
fn checked(code: c_int, doing: &str) -> Result<(), String> {
    match code {
        0 => Ok(()),
        -1 => Err(failure(doing, &io::Error::last_os_error())),
        _ => Err(failure(doing, &io::Error::from_raw_os_error(code.abs()))),
    }
}

/// Whether the kernel gives a child its own copy of registered pages. libibverbs before 35 cannot tell.
fn kernel_copies_on_fork() -> bool {
    type Status = unsafe extern "C" fn() -> c_int;
    const UNNEEDED: c_int = 2;
    // SAFETY: libibverbs gives the name this signature.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_is_fork_initialized".as_ptr());
        transmute::<*mut c_void, Option<Status>>(found).is_some_and(|status| status() == UNNEEDED)
    }
}

/// Keeps registered pages from a child, where a fork would otherwise move this process off them.
fn prepare_for_forks() {
    unsafe extern "C" {
        fn ibv_fork_init() -> c_int;
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if !kernel_copies_on_fork() {
            // SAFETY: it takes nothing. It fails, and changes nothing, if memory has already been registered.
            unsafe { ibv_fork_init() };
        }
    });
}

/// An open device and its protection domain.
pub(crate) struct Device {
    domain: Owned<ibv::ibv_pd>,
    context: Owned<ibv::ibv_context>,
    name: String,
}

/// What a port can do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Port {
    pub(crate) number: u8,
    pub(crate) is_up: bool,
    pub(crate) lid: u16,
    /// The last slot of the GID table that a path can name.
    pub(crate) last_gid_slot: u8,
    /// In verbs' terms: 1 for 256 bytes, up to 5 for 4,096.
    pub(crate) mtu: u8,
    pub(crate) max_transfer: usize,
    /// Whether every packet must carry GIDs.
    pub(crate) always_global: bool,
    /// How many reads and atomics a connection may have under way.
    pub(crate) reads: u8,
    pub(crate) has_atomics: bool,
    pub(crate) atomic_with_cpu: bool,
    pub(crate) pkey_index: u16,
    pub(crate) pkey: u16,
    pub(crate) traffic_class: u8,
    /// The most buffers in a shared receive queue.
    pub(crate) max_receives: u32,
}

impl Device {
    pub(crate) fn open(name: &str) -> Result<Arc<Self>, String> {
        prepare_for_forks();
        // SAFETY: the list holds `count` devices until it is freed, and an open device outlives it.
        unsafe {
            let mut count = 0;
            let list = ibv::ibv_get_device_list(&mut count);
            if list.is_null() {
                let error = io::Error::last_os_error();
                return Err(mca_sys::note_shortage(format!(
                    "cannot list devices: {error}; load the ib_uverbs kernel module"
                )));
            }
            let mut devices = (0..count as usize).map(|index| *list.add(index));
            let context = match devices.find(|&device| {
                CStr::from_ptr(ibv::ibv_get_device_name(device)).to_bytes() == name.as_bytes()
            }) {
                Some(device) => Owned::new(
                    ibv::ibv_open_device(device),
                    ibv::ibv_close_device,
                    "open the device",
                ),
                None => Err(mca_sys::note_shortage(format!(
                    "libibverbs does not list {name}: its node in /dev/infiniband or its driver library is missing"
                ))),
            };
            ibv::ibv_free_device_list(list);
            let context = context?;
            let domain = Owned::new(
                ibv::ibv_alloc_pd(context.raw()),
                ibv::ibv_dealloc_pd,
                "make a protection domain",
            )?;
            Ok(Arc::new(Self {
                domain,
                context,
                name: name.to_owned(),
            }))
        }
    }

    /// The larger struct whose end its context is. rdma-sys never finds that on a 64-bit host.
    fn extended(&self) -> Option<*mut ibv::verbs_context> {
        let context = self.context.raw();
        let whole = context.wrapping_byte_sub(offset_of!(ibv::verbs_context, context));
        // SAFETY: the device is open.
        (unsafe { (*context).abi_compat }.addr() == usize::MAX).then_some(whole.cast())
    }

    /// Only the extended query tells that mlx5's atomics are atomic with the CPU's.
    fn attributes(&self) -> Result<ibv::ibv_device_attr, String> {
        let context = self.context.raw();
        // SAFETY: the device is open, every extended context has this entry, and zeroes are valid for the struct.
        unsafe {
            let mut found = zeroed::<ibv::ibv_device_attr_ex>();
            let query = self.extended().and_then(|whole| (*whole).query_device_ex);
            let size = size_of_val(&found);
            if query.is_none_or(|query| query(context, std::ptr::null(), &mut found, size) != 0) {
                checked(
                    ibv::ibv_query_device(context, &mut found.orig_attr),
                    "query the device",
                )?;
            }
            Ok(found.orig_attr)
        }
    }

    pub(crate) fn port(&self, number: u8, settings: &Settings) -> Result<Port, String> {
        const LINK_LAYER_ETHERNET: u8 = 2;
        const GRH_REQUIRED: u8 = 1;
        // SAFETY: the device is open, and zeroes are valid for the struct.
        let port = unsafe {
            let mut port = zeroed::<ibv::ibv_port_attr>();
            checked(
                ibv::___ibv_query_port(self.context.raw(), number, &mut port),
                "query the port",
            )?;
            port
        };
        let device = self.attributes()?;
        if device.max_srq == 0 {
            return Err("the device has no shared receive queues; use ucx or ofi".to_owned());
        }
        let is_roce = port.link_layer == LINK_LAYER_ETHERNET;
        let table = (0..port.pkey_tbl_len).map(|slot| self.pkey(number, slot).unwrap_or(0));
        let pkey_index = (settings.pkey_index.or_else(|| partition::choose(table))).unwrap_or(0);
        let usual_class = || {
            if is_roce {
                self.traffic_class(number)
            } else {
                0
            }
        };
        Ok(Port {
            number,
            is_up: port.state >= ibv::ibv_port_state::IBV_PORT_ACTIVE,
            lid: port.lid,
            last_gid_slot: (port.gid_tbl_len.clamp(1, 256) - 1) as u8,
            mtu: port.active_mtu as u8,
            max_transfer: (port.max_msg_sz as usize).max(1024),
            always_global: is_roce || port.flags & GRH_REQUIRED != 0,
            reads: device
                .max_qp_rd_atom
                .min(device.max_qp_init_rd_atom)
                .clamp(1, 16) as u8,
            has_atomics: device.atomic_cap != ibv::ibv_atomic_cap::IBV_ATOMIC_NONE,
            atomic_with_cpu: device.atomic_cap == ibv::ibv_atomic_cap::IBV_ATOMIC_GLOB,
            pkey_index,
            pkey: self.pkey(number, pkey_index)?,
            traffic_class: settings.traffic_class.unwrap_or_else(usual_class),
            max_receives: device.max_srq_wr as u32,
        })
    }

    fn pkey(&self, port: u8, slot: u16) -> Result<u16, String> {
        let mut key = 0;
        // SAFETY: the device is open.
        let code = unsafe { ibv::ibv_query_pkey(self.context.raw(), port, slot.into(), &mut key) };
        checked(
            code,
            "read the partition key (see transport_verbs_pkey_index)",
        )?;
        Ok(u16::from_be(key))
    }

    fn traffic_class(&self, port: u8) -> u8 {
        let path = format!(
            "/sys/class/infiniband/{}/tc/{port}/traffic_class",
            self.name
        );
        class_in(&std::fs::read_to_string(path).unwrap_or_default())
    }

    /// The version of RoCE in a slot, in the kernel's words. Each version of one address has a slot.
    pub(crate) fn gid_kind(&self, port: u8, slot: u8) -> Option<String> {
        let name = &self.name;
        std::fs::read_to_string(format!(
            "/sys/class/infiniband/{name}/ports/{port}/gid_attrs/types/{slot}"
        ))
        .ok()
    }

    pub(crate) fn gid(&self, port: u8, slot: u8) -> Result<[u8; 16], String> {
        let mut gid = ibv::ibv_gid { raw: [0; 16] };
        // SAFETY: the device is open, and any bytes are valid for the union.
        unsafe {
            checked(
                ibv::ibv_query_gid(self.context.raw(), port, slot.into(), &mut gid),
                "read the GID",
            )?;
            Ok(gid.raw)
        }
    }
}

/// The class that NVIDIA's driver says is set for a whole port, or else the one that RoCE networks usually keep lossless.
fn class_in(text: &str) -> u8 {
    let set = || {
        text.strip_prefix("Global tclass=")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    set().unwrap_or(106)
}
