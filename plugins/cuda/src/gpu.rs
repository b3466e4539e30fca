//! An open GPU, put together from its parts.
#![allow(unsafe_code)]

use std::sync::Arc;

use mca_core::gpu::{DmaBuf, Fence, GpuContext, GpuDriver, Location, Mapping};
use mca_core::link::Span;

use crate::api::Failure;
use crate::cards;
use crate::context::Context;
use crate::ipc::Ipc;
use crate::memory::Allocations;
use crate::process::Identity;
use crate::streams::Streams;

/// Fences and mappings share the parts that they need, so they may outlive it.
pub(crate) struct Gpu {
    context: Arc<Context>,
    allocations: Allocations,
    streams: Arc<Streams>,
    ipc: Arc<Ipc>,
}

impl Gpu {
    pub(crate) fn new(context: Context, us: Identity) -> Result<Self, Failure> {
        let context = Arc::new(context);
        Ok(Self {
            allocations: Allocations::default(),
            streams: Arc::new(Streams::new(context.clone())?),
            ipc: Arc::new(Ipc::new(context.clone(), us)),
            context,
        })
    }
}

impl GpuContext for Gpu {
    fn ordinal(&self) -> u32 {
        self.context.ordinal
    }

    fn open_to_cards(&self, span: Span) -> Result<Option<DmaBuf>, String> {
        cards::open(&self.context, span)
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<(), String> {
        let _current = self.context.enter()?;
        call();
        Ok(())
    }
}

// SAFETY: its spans and fences are the driver's own.
unsafe impl GpuDriver for Gpu {
    fn allocate(&self, len: usize, location: Location) -> Result<Span, String> {
        let current = self.context.enter()?;
        self.allocations.allocate(&current, len, location)
    }

    unsafe fn free(&self, span: Span, location: Location) {
        // SAFETY: the contract is the same.
        let free = |current: &_| unsafe { self.allocations.free(current, span, location) };
        self.context.tidy(free);
    }

    fn check(&self, span: Span) -> Result<(), String> {
        self.context.enter()?.check(span, self.ordinal()).map(drop)
    }

    unsafe fn fence(&self, stream: usize) -> Result<Box<dyn Fence>, String> {
        // SAFETY: the contract is the same.
        unsafe { self.streams.fence(stream) }
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<Box<dyn Fence>, String> {
        // SAFETY: the contract is the same.
        unsafe { self.streams.copy(from, to) }
    }

    fn export(&self, span: Span) -> Result<Vec<u8>, String> {
        self.ipc.export(span)
    }

    fn import(&self, key: &[u8]) -> Result<Box<dyn Mapping>, String> {
        self.ipc.import(key)
    }
}
