//! Handles are numbers that look like pointers, so that a stale one is known without following it.

use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::error::{Failure, MCA_ERR_HANDLE, MCA_ERR_SYSTEM, Outcome};

/// A handle's low bits are its place, and the rest a serial number.
const PLACES: usize = 1 << 16;
const PAGE: usize = 256;

/// One count for all kinds, so that no two things ever have the same number.
static SERIAL: AtomicUsize = AtomicUsize::new(1);

pub(crate) fn next_serial() -> usize {
    SERIAL.fetch_add(1, Relaxed)
}

struct Slot<T> {
    handle: AtomicUsize,
    value: AtomicPtr<T>,
}

/// The live values of one kind. Looking one up takes no lock.
pub(crate) struct Handles<T> {
    kind: &'static str,
    pages: [OnceLock<Box<[Slot<T>; PAGE]>>; PLACES / PAGE],
}

impl<T> Handles<T> {
    pub(crate) const fn new(kind: &'static str) -> Self {
        let pages = [const { OnceLock::new() }; _];
        Self { kind, pages }
    }

    pub(crate) fn insert<H>(&self, value: T) -> Outcome<*mut H> {
        let vacant = |_| Slot {
            handle: AtomicUsize::new(0),
            value: AtomicPtr::default(),
        };
        let serial = next_serial();
        for place in 0..PLACES {
            let page =
                self.pages[place / PAGE].get_or_init(|| Box::new(std::array::from_fn(vacant)));
            let (slot, handle) = (&page[place % PAGE], serial * PLACES + place);
            if slot
                .handle
                .compare_exchange(0, handle, AcqRel, Relaxed)
                .is_ok()
            {
                slot.value.store(Box::into_raw(Box::new(value)), Release);
                return Ok(ptr::without_provenance_mut(handle));
            }
        }
        let text = format!(
            "{PLACES} of {} exist, which is the most; free some",
            self.kind
        );
        Err(Failure::new(MCA_ERR_SYSTEM, text))
    }

    #[inline(always)]
    fn find(&self, handle: usize) -> Outcome<(&Slot<T>, NonNull<T>)> {
        let slot = (self.pages[handle % PLACES / PAGE].get()).map(|page| &page[handle % PAGE]);
        let slot = slot.filter(|slot| slot.handle.load(Acquire) == handle && handle != 0);
        let found = slot.and_then(|slot| Some((slot, NonNull::new(slot.value.load(Acquire))?)));
        found.ok_or_else(|| self.refuse(handle))
    }

    #[cold]
    fn refuse(&self, handle: usize) -> Failure {
        let why = match handle {
            0 => "is NULL",
            _ => "has been freed, or never was one",
        };
        Failure::new(MCA_ERR_HANDLE, format!("the {} {why}", self.kind))
    }

    /// It is valid until it is removed.
    #[inline(always)]
    pub(crate) fn get<H>(&self, handle: *const H) -> Outcome<NonNull<T>> {
        Ok(self.find(handle.addr())?.1)
    }

    /// # Safety
    /// Nothing else may be using it.
    pub(crate) unsafe fn remove<H>(&self, handle: *const H) -> Outcome<Box<T>> {
        let (slot, value) = self.find(handle.addr())?;
        slot.value.store(ptr::null_mut(), Relaxed);
        slot.handle.store(0, Release);
        // SAFETY: `insert` leaked it, and it can no longer be found.
        Ok(unsafe { Box::from_raw(value.as_ptr()) })
    }
}
