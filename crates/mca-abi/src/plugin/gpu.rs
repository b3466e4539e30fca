//! An `mca_gpu` as a [`GpuContext`].

use std::os::fd::{FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use mca_core::gpu::{DmaBuf, GpuContext};
use mca_core::link::Span;

use crate::table::{Gpu, State, Text, optional};

pub(super) struct HostGpu {
    table: AtomicPtr<Gpu>,
    ordinal: u32,
    /// The only one that may use the table.
    thread: ThreadId,
}

impl HostGpu {
    /// `table` must be the host's, and outlive the result.
    pub(super) unsafe fn new(table: *mut Gpu) -> Self {
        Self {
            table: table.into(),
            // SAFETY: as the caller promises.
            ordinal: unsafe { (*table).ordinal },
            thread: thread::current().id(),
        }
    }

    /// `call` must return what one of the table's functions did.
    unsafe fn ask(&self, call: impl FnOnce(*mut Gpu) -> Text) -> Result<(), String> {
        if thread::current().id() != self.thread {
            return Err("a loaded plugin may use a GPU only on the calling thread".to_owned());
        }
        // SAFETY: those return null or text.
        unsafe { optional(call(self.table.load(Relaxed))) }.map_or(Ok(()), Err)
    }
}

impl GpuContext for HostGpu {
    fn ordinal(&self) -> u32 {
        self.ordinal
    }

    fn open_to_cards(&self, span: Span) -> Result<Option<DmaBuf>, String> {
        let (start, len, mut file, mut offset) = (span.start(), span.len(), -1, 0);
        // SAFETY: the table is live, and the host gives the file away.
        unsafe {
            self.ask(|gpu| ((*gpu).open_to_cards)(gpu, start, len, &mut file, &mut offset))?;
            let file = (file >= 0).then(|| OwnedFd::from_raw_fd(file));
            Ok(file.map(|file| DmaBuf { file, offset }))
        }
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<(), String> {
        unsafe extern "C" fn run(call: State) {
            // SAFETY: it is the argument below.
            unsafe { (*call.cast::<&mut dyn FnMut()>())() }
        }
        // A panic may not unwind through the host.
        let mut panic = None;
        let mut guarded: &mut dyn FnMut() =
            &mut || panic = catch_unwind(AssertUnwindSafe(&mut *call)).err();
        // SAFETY: the table is live, and the argument outlives the call.
        let result = unsafe { self.ask(|gpu| ((*gpu).enter)(gpu, run, (&raw mut guarded).cast())) };
        panic.map_or(result, |panic| resume_unwind(panic))
    }
}
