//! Loading libfabric, and reading its list of providers and devices.

#![allow(unsafe_code)]

#[rustfmt::skip]
#[allow(warnings, unreachable_pub, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::ptr;
use std::sync::Arc;

use libloading::os::unix;
use mca_core::machine::PciAddress;

pub(crate) use bindings::*;

pub(crate) const LIBRARY: &str = "transport_ofi_library";

pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

const OLDEST: u32 = version(1, 17);
/// The API that we ask for, where the library has it. Under an older one, EFA does not use its RDMA.
const API: u32 = version(1, 18);
/// The first with `FI_MR_DMABUF`.
const DMA_BUF_API: u32 = version(1, 20);

/// A loaded libfabric that is new enough.
#[derive(Clone)]
pub(crate) struct Library {
    pub(crate) api: Arc<Fi>,
    pub(crate) version: u32,
}

impl Library {
    /// Opens libfabric for good: its providers start threads and patch libc.
    ///
    /// An error names the cause and the remedy.
    pub(crate) fn load(path: &str) -> Result<Self, String> {
        let remedy = format!("install libfabric 1.17 or later, or name it in {LIBRARY}");
        let unusable = |error| format!("libfabric does not load ({error}): {remedy}");
        // SAFETY: loading runs its constructors, which is what was asked for.
        let library =
            unsafe { unix::Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_NODELETE) }
                .map_err(unusable)?;
        // SAFETY: every libfabric has this signature for it.
        let version = unsafe {
            library
                .get::<unsafe extern "C" fn() -> u32>(b"fi_version")
                .map_err(unusable)?()
        };
        if version < OLDEST {
            return Err(format!(
                "{path} is {}, which is too old: {remedy}",
                name(version)
            ));
        }
        // SAFETY: libfabric keeps its ABI, and this one is no older than the bindings.
        let api = unsafe { Fi::from_library(library) }.map_err(unusable)?;
        Ok(Self {
            api: Arc::new(api),
            version,
        })
    }

    /// `libfabric 2.6`.
    pub(crate) fn name(&self) -> String {
        name(self.version)
    }

    /// An error code, of either sign, in libfabric's words.
    pub(crate) fn explain(&self, code: c_int) -> String {
        // SAFETY: it returns a static string for any code.
        unsafe { text(self.api.fi_strerror(code.saturating_abs())) }
    }

    /// Every reliable endpoint that suits a link, of one provider or of all.
    pub(crate) fn entries(
        &self,
        driver: Option<&str>,
        for_gpus: bool,
        for_atomics: bool,
    ) -> Result<Entries, String> {
        let driver = driver
            .map(CString::new)
            .transpose()
            .map_err(|error| error.to_string())?;
        let hints = Entries {
            library: self.clone(),
            for_gpus,
            // SAFETY: this makes zeroed hints, with attributes of the size that this release has.
            first: unsafe { self.api.fi_dupinfo(ptr::null()) },
        };
        // SAFETY: the hints are ours alone.
        let wanted = unsafe { hints.first.as_mut() }.ok_or("libfabric is out of memory")?;
        wanted.caps = FI_MSG | FI_RMA | if for_atomics { FI_ATOMIC } else { 0 };
        wanted.mode = FI_CONTEXT | FI_CONTEXT2;
        // SAFETY: `fi_dupinfo` allocates every attribute, and `fi_freeinfo` frees the name.
        unsafe {
            (*wanted.ep_attr).type_ = FI_EP_RDM;
            (*wanted.tx_attr).msg_order = FI_ORDER_SAS;
            (*wanted.rx_attr).msg_order = FI_ORDER_SAS;
            (*wanted.fabric_attr).prov_name =
                driver.map_or(ptr::null_mut(), |name| libc::strdup(name.as_ptr()));
            let domain = &mut *wanted.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode =
                (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
                    as c_int;
            if for_gpus {
                wanted.caps |= FI_HMEM;
                domain.mr_mode |= FI_MR_HMEM as c_int;
            }
        }
        let api = if for_gpus { DMA_BUF_API } else { API };
        let mut found = Entries {
            library: self.clone(),
            for_gpus,
            first: ptr::null_mut(),
        };
        // SAFETY: the hints are whole, and no node or service is named.
        let code = unsafe {
            self.api.fi_getinfo(
                api.min(self.version),
                ptr::null(),
                ptr::null(),
                0,
                wanted,
                &mut found.first,
            )
        };
        if code == 0 || code == -(FI_ENODATA as c_int) {
            Ok(found)
        } else {
            Err(format!(
                "libfabric cannot list its devices: {}",
                self.explain(code)
            ))
        }
    }
}

pub(crate) fn name(version: u32) -> String {
    format!("libfabric {}.{}", version >> 16, version & 0xffff)
}

/// # Safety
///
/// `start` must be null or a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// A list from libfabric.
pub(crate) struct Entries {
    library: Library,
    first: *mut fi_info,
    for_gpus: bool,
}

impl Entries {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        // SAFETY: each entry lives as long as the list, and points at the next or at nothing.
        let all = unsafe { std::iter::successors(self.first.as_ref(), |info| info.next.as_ref()) };
        all.map(|info| Entry::new(info, self.for_gpus))
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        // SAFETY: the list is libfabric's, or null.
        unsafe { self.library.api.fi_freeinfo(self.first) };
    }
}

/// One provider on one device in one address format.
pub(crate) struct Entry<'a> {
    pub(crate) info: &'a fi_info,
    pub(crate) driver: String,
    pub(crate) domain: String,
    /// The provider's name for the NIC, where it gives one.
    pub(crate) device: String,
    pub(crate) address: Option<IpAddr>,
    pub(crate) pci: Option<PciAddress>,
    /// Whether GPU memory was asked for.
    pub(crate) for_gpus: bool,
}

impl<'a> Entry<'a> {
    fn new(info: &'a fi_info, for_gpus: bool) -> Self {
        // SAFETY: an entry has fabric and domain attributes. All else is checked for null, the bus
        // type tells the union's field, and the format and length tell the address's type.
        unsafe {
            let nic = info.nic.as_ref();
            let bus = nic
                .and_then(|nic| nic.bus_attr.as_ref())
                .filter(|bus| bus.bus_type == FI_BUS_PCI);
            let holds = |size| !info.src_addr.is_null() && info.src_addrlen >= size;
            let address = match info.addr_format {
                FI_SOCKADDR_IN if holds(size_of::<libc::sockaddr_in>()) => Some(
                    info.src_addr
                        .cast::<libc::sockaddr_in>()
                        .read_unaligned()
                        .sin_addr
                        .s_addr
                        .to_ne_bytes()
                        .into(),
                ),
                FI_SOCKADDR_IN6 if holds(size_of::<libc::sockaddr_in6>()) => Some(
                    info.src_addr
                        .cast::<libc::sockaddr_in6>()
                        .read_unaligned()
                        .sin6_addr
                        .s6_addr
                        .into(),
                ),
                _ => None,
            };
            Self {
                info,
                for_gpus,
                driver: text((*info.fabric_attr).prov_name),
                domain: text((*info.domain_attr).name),
                device: nic
                    .and_then(|nic| nic.device_attr.as_ref())
                    .map(|device| text(device.name))
                    .unwrap_or_default(),
                address,
                pci: bus.map(|bus| bus.attr.pci).map(|pci| {
                    PciAddress::new(
                        pci.domain_id.into(),
                        pci.bus_id,
                        pci.device_id,
                        pci.function_id,
                    )
                }),
            }
        }
    }
}
