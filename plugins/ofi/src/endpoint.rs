//! libfabric's objects, and the calls that its headers make inline through tables of functions.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem;
use std::os::fd::RawFd;
use std::ptr::{self, null_mut};

use mca_core::link::{LinkError, Span};
use mca_sys::Claim;

use crate::facts::{Closing, Facts, Rma};
use crate::sys::{self, Entry, Library, fi_addr_t};

/// `FI_OPT_EFA_EMULATED_READ` and `FI_OPT_EFA_EMULATED_WRITE`.
const EFA_EMULATES: [c_int; 2] = [-(0xefa << 16) + 1, -(0xefa << 16) + 2];
/// `FI_OPT_SHARED_MEMORY_PERMITTED`.
const SHARED_MEMORY: c_int = 11;
/// `FI_OPT_CUDA_API_PERMITTED`.
const CUDA_CALLS: c_int = 10;
const ANYONE: fi_addr_t = !0;

/// Calls an entry of a table. One that the provider left out fails with `ENOSYS`.
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),*)) => {
        match (*$table).$entry {
            Some(function) => function($($argument),*) as isize,
            None => -(libc::ENOSYS as isize),
        }
    };
}

mod atomic;
mod memory;
mod transfer;

pub(crate) use atomic::Operands;
pub(crate) use memory::Registration;
pub(crate) use transfer::{Operation, Refused};

/// An open object, which starts with a `fid`, or null.
struct Object<T>(*mut T);

impl<T> Object<T> {
    fn take(&mut self) -> Self {
        mem::replace(self, Self(null_mut()))
    }

    fn fid(&self) -> *mut sys::fid {
        self.0.cast()
    }

    /// # Safety
    ///
    /// Both must be open, and of kinds that bind.
    unsafe fn bind<U>(&self, other: &Object<U>, flags: u64) -> isize {
        // SAFETY: the caller's promise.
        unsafe { call!((*self.fid()).ops, bind(self.fid(), other.fid(), flags)) }
    }

    /// # Safety
    ///
    /// It must be open, and `argument` what `command` takes.
    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> isize {
        // SAFETY: the caller's promise.
        unsafe { call!((*self.fid()).ops, control(self.fid(), command, argument)) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it is open, and nothing uses it after this.
            unsafe { call!((*self.fid()).ops, close(self.fid())) };
        }
    }
}

/// Local memory, with its descriptor where the provider wants one.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub(crate) span: Span,
    pub(crate) descriptor: *mut c_void,
}

/// What the provider allows and demands.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) inject: usize,
    /// The longest frame, with its header.
    pub(crate) frame: usize,
    pub(crate) message: usize,
    pub(crate) receives: usize,
    pub(crate) registers_local: bool,
    addresses_virtually: bool,
    /// Whether the card itself does gets, and puts, with keys that end when they are closed.
    pub(crate) reads: bool,
    pub(crate) writes: bool,
    /// Whether it does all three atomics too, and was asked to.
    pub(crate) atomics: bool,
    pub(crate) never_closes: bool,
    pub(crate) binds_registrations: bool,
    key_mask: u64,
}

/// A reliable datagram endpoint with its queue and address table. Fields close in this order.
pub(crate) struct Endpoint {
    endpoint: Object<sys::fid_ep>,
    queue: Object<sys::fid_cq>,
    events: Object<sys::fid_eq>,
    table: Object<sys::fid_av>,
    domain: Object<sys::fid_domain>,
    fabric: Object<sys::fid_fabric>,
    descriptor: Option<RawFd>,
    pub(crate) facts: Facts,
    pub(crate) limits: Limits,
    pub(crate) library: Library,
    /// What it was opened on, and how.
    pub(crate) port: String,
    pub(crate) claim: Option<Claim>,
}

/// The [`Endpoint::port`] of one that is opened with these arguments.
pub(crate) fn port(library: &Library, entry: &Entry<'_>) -> String {
    let place = (&entry.driver, &entry.domain, entry.address, entry.for_gpus);
    format!("{} {place:?}", library.name())
}

impl Endpoint {
    pub(crate) fn open(library: Library, entry: &Entry<'_>) -> Result<Self, LinkError> {
        // SAFETY: an entry has all its attributes.
        let (tx, rx, ep, domain) = unsafe {
            (
                &*entry.info.tx_attr,
                &*entry.info.rx_attr,
                &*entry.info.ep_attr,
                &*entry.info.domain_attr,
            )
        };
        let demands = |bit| domain.mr_mode as u64 & bit != 0;
        let facts = Facts::of(&entry.driver);
        let limits = Limits {
            // An inject may wait in the provider for room in a socket, and nothing would say so.
            inject: tx.inject_size * usize::from(facts.keeps_order && !facts.over_sockets),
            frame: facts.message.min(ep.max_msg_size),
            message: ep.max_msg_size,
            receives: rx.size,
            registers_local: demands(sys::FI_MR_LOCAL),
            addresses_virtually: demands(sys::FI_MR_VIRT_ADDR),
            reads: false,
            writes: false,
            atomics: false,
            never_closes: matches!(facts.closing, Closing::CrashesBefore(fixed) if library.version < fixed),
            binds_registrations: demands(sys::FI_MR_ENDPOINT),
            // All ones means no key, so the top bit is never asked for.
            key_mask: u64::MAX >> (65 - 8 * domain.mr_key_size.clamp(1, 8)),
        };
        let mut new = Self {
            endpoint: Object(null_mut()),
            queue: Object(null_mut()),
            events: Object(null_mut()),
            table: Object(null_mut()),
            domain: Object(null_mut()),
            fabric: Object(null_mut()),
            descriptor: None,
            facts,
            limits,
            library: library.clone(),
            port: port(&library, entry),
            claim: None,
        };
        let check = |what: &str, code: isize| match code {
            0 => Ok(()),
            _ => Err(LinkError::new(format!(
                "libfabric cannot {what} of {} on {}: {}; FI_LOG_LEVEL=warn tells more",
                entry.driver,
                entry.domain,
                library.explain(code as c_int)
            ))),
        };
        let info = ptr::from_ref(entry.info).cast_mut();
        let mut table = sys::fi_av_attr {
            type_: domain.av_type,
            ..Default::default()
        };
        let mut queue = sys::fi_cq_attr {
            size: 4096,
            format: sys::FI_CQ_FORMAT_MSG,
            wait_obj: sys::FI_WAIT_FD,
            ..Default::default()
        };
        // SAFETY: each call is on an object that the one before opened, and none writes to `info`.
        unsafe {
            check(
                "open the fabric",
                library
                    .api
                    .fi_fabric(entry.info.fabric_attr, &mut new.fabric.0, null_mut())
                    as isize,
            )?;
            let fabric = new.fabric.0;
            check(
                "open the domain",
                call!(
                    (*fabric).ops,
                    domain(fabric, info, &mut new.domain.0, null_mut())
                ),
            )?;
            let domain = new.domain.0;
            let keys_end = (facts.key_options.iter()).all(|&(option, mut value)| {
                new.domain.control(option, (&raw mut value).cast()) == 0
            });
            check(
                "open the address table",
                call!(
                    (*domain).ops,
                    av_open(domain, &mut table, &mut new.table.0, null_mut())
                ),
            )?;
            let waits = facts.signals
                && call!(
                    (*domain).ops,
                    cq_open(domain, &mut queue, &mut new.queue.0, null_mut())
                ) == 0;
            if !waits {
                (queue.wait_obj, new.queue.0) = (sys::FI_WAIT_NONE, null_mut());
                check(
                    "open the queue",
                    call!(
                        (*domain).ops,
                        cq_open(domain, &mut queue, &mut new.queue.0, null_mut())
                    ),
                )?;
            }
            check(
                "open an endpoint",
                call!(
                    (*domain).ops,
                    endpoint(domain, info, &mut new.endpoint.0, null_mut())
                ),
            )?;
            check("bind the address table", new.endpoint.bind(&new.table, 0))?;
            check(
                "bind the queue",
                new.endpoint
                    .bind(&new.queue, sys::FI_TRANSMIT | sys::FI_RECV),
            )?;
            let is_card_alone = facts.rma == Rma::AsEfaSays && new.turn_off(SHARED_MEMORY);
            // EFA allows this only if its card reaches the GPU. If not, it would register GPU memory all the same,
            // and have peers do all their puts and gets in software.
            if entry.for_gpus && facts.rma == Rma::AsEfaSays && !new.turn_off(CUDA_CALLS) {
                return Err(LinkError::new(format!(
                    "{} cannot reach GPU memory",
                    entry.domain
                )));
            }
            if facts.needs_event_queue {
                let mut events = sys::fi_eq_attr::default();
                check(
                    "open the event queue",
                    call!(
                        (*fabric).ops,
                        eq_open(fabric, &mut events, &mut new.events.0, null_mut())
                    ),
                )?;
                check("bind the event queue", new.endpoint.bind(&new.events, 0))?;
            }
            check(
                "enable the endpoint",
                new.endpoint.control(sys::FI_ENABLE as c_int, null_mut()),
            )?;
            let mut descriptor: RawFd = -1;
            if waits
                && new
                    .queue
                    .control(sys::FI_GETWAIT as c_int, (&raw mut descriptor).cast())
                    == 0
                && descriptor >= 0
            {
                new.descriptor = Some(descriptor);
            }
            [new.limits.reads, new.limits.writes] = match facts.rma {
                Rma::Software => [false; 2],
                Rma::Card | Rma::CardAlone => [keys_end; 2],
                Rma::AsEfaSays => {
                    EFA_EMULATES.map(|option| is_card_alone && new.flag(option) == Some(false))
                }
            };
        }
        let is_asked = facts.card_atomics && entry.info.caps & sys::FI_ATOMIC != 0;
        new.limits.atomics = is_asked && new.limits.writes && new.has_atomics();
        Ok(new)
    }

    /// Says whether the provider knows this option of the endpoint.
    fn turn_off(&self, option: c_int) -> bool {
        let (value, level) = (false, sys::FI_OPT_ENDPOINT as c_int);
        let (endpoint, value) = (self.endpoint.fid(), (&raw const value).cast());
        // SAFETY: the endpoint is open, and the value is one byte.
        self.live().is_ok_and(
            |it| unsafe { call!(it.ops, setopt(endpoint, level, option, value, 1)) } == 0,
        )
    }

    /// An option of the endpoint, if the provider knows it.
    fn flag(&self, option: c_int) -> Option<bool> {
        let (mut value, mut len, level) = (0u8, 1, sys::FI_OPT_ENDPOINT as c_int);
        let (ops, into) = (self.live().ok()?.ops, (&raw mut value).cast());
        // SAFETY: the endpoint is open, and `len` is the value's.
        let code = unsafe {
            call!(
                ops,
                getopt(self.endpoint.fid(), level, option, into, &mut len)
            )
        };
        (code == 0).then_some(value != 0)
    }

    /// Closes the endpoint itself, which ends every operation with no completion.
    pub(crate) fn shut(&mut self) {
        self.endpoint = Object(null_mut());
    }

    /// Moves every object out, and leaves this as if it were shut.
    pub(crate) fn take(&mut self) -> Self {
        Self {
            endpoint: self.endpoint.take(),
            queue: self.queue.take(),
            events: self.events.take(),
            table: self.table.take(),
            domain: self.domain.take(),
            fabric: self.fabric.take(),
            descriptor: self.descriptor,
            facts: self.facts,
            limits: self.limits,
            library: self.library.clone(),
            port: mem::take(&mut self.port),
            claim: self.claim.take(),
        }
    }

    #[inline]
    fn live(&self) -> Result<&sys::fid_ep, Refused> {
        // SAFETY: it is open or null, and its tables do not change once it is enabled.
        unsafe { self.endpoint.0.as_ref() }.ok_or(Refused::Error(libc::ESHUTDOWN))
    }

    pub(crate) fn check_open(&self) -> Result<&sys::fid_ep, LinkError> {
        self.live()
            .map_err(|_| LinkError::new("the endpoint is closed"))
    }

    fn error(&self, what: &str, code: isize) -> LinkError {
        LinkError::new(format!(
            "libfabric cannot {what}: {}",
            self.library.explain(code as c_int)
        ))
    }

    pub(crate) fn name(&self) -> Result<Vec<u8>, LinkError> {
        let (mut name, mut len) = (vec![0; 512], 512);
        let cm = self.check_open()?.cm;
        // SAFETY: the endpoint is open, and `len` is the buffer's.
        let code = unsafe {
            call!(
                cm,
                getname(self.endpoint.fid(), name.as_mut_ptr().cast(), &mut len)
            )
        };
        name.truncate(len);
        if code == 0 {
            Ok(name)
        } else {
            Err(self.error("give its address", code))
        }
    }

    pub(crate) fn insert(&self, name: &[u8]) -> Result<fi_addr_t, LinkError> {
        self.check_open()?;
        // The provider takes no length, so give it zeros to overrun into. Words keep it aligned.
        let mut padded = [0u64; 65];
        for (word, bytes) in padded[..64].iter_mut().zip(name.chunks(8)) {
            *word = u64::from_ne_bytes(std::array::from_fn(|at| {
                bytes.get(at).copied().unwrap_or(0)
            }));
        }
        let (table, mut address) = (self.table.0, ANYONE);
        // SAFETY: the table is open, and no address is longer than the padding.
        match unsafe {
            call!(
                (*table).ops,
                insert(
                    table,
                    padded.as_ptr().cast(),
                    1,
                    &mut address,
                    0,
                    null_mut()
                )
            )
        } {
            1 => Ok(address),
            0 => Err(LinkError::new("libfabric refuses its address")),
            code => Err(self.error("take its address", code)),
        }
    }

    /// Takes out an address that no operation uses. Only EFA may still have some, which it then drops unreported.
    pub(crate) fn remove(&self, mut address: fi_addr_t) {
        if self.live().is_ok() {
            // SAFETY: the table is open while the endpoint is.
            unsafe {
                call!(
                    (*self.table.0).ops,
                    remove(self.table.0, &mut address, 1, 0)
                )
            };
        }
    }
}
