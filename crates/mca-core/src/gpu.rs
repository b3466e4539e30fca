//! What an accelerator does with one GPU's memory.
//!
//! A [`Span`] here may lie on a GPU, where the CPU must not touch it. Every error names its cause and,
//! where there is one, the remedy.

// This module only declares the contracts of lent memory.
#![allow(unsafe_code)]

mod bans;

use std::os::fd::OwnedFd;

pub use bans::Bans;

use crate::span::Span;

/// Where memory is allocated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// On the GPU.
    Device,
    /// On the host, pinned, so that copies to and from any GPU run by themselves.
    Pinned,
}

/// What a link needs of a GPU to register its memory.
pub trait GpuContext {
    /// The number by which this process knows it.
    fn ordinal(&self) -> u32;

    /// Prepares `span` to be registered with an RDMA card, and gives its dma-buf if the driver has those.
    fn open_to_cards(&self, span: Span) -> Result<Option<DmaBuf>, String>;

    /// Runs `call` with this GPU's context current, as other libraries need it.
    fn enter(&self, call: &mut dyn FnMut()) -> Result<(), String>;
}

/// An open GPU. Its methods work from any thread, and leave that thread's current context as it was.
///
/// # Safety
///
/// Memory that it allocates or maps must be there, and a fence must pass only once all before it has ended.
pub unsafe trait GpuDriver: GpuContext + Send + Sync {
    /// Allocates `len` bytes, which is not 0, from the start of a page.
    fn allocate(&self, len: usize, location: Location) -> Result<Span, String>;

    /// # Safety
    ///
    /// `span` must have come from [`Self::allocate`] with this location, and have no user left.
    unsafe fn free(&self, span: Span, location: Location);

    /// Says why `span`, which is not empty, is not all memory of this GPU, if it is not.
    fn check(&self, span: Span) -> Result<(), String>;

    /// A fence after all that has been queued so far on one of the program's streams. 0 is the default
    /// stream.
    ///
    /// # Safety
    ///
    /// `stream` must be 0, or the handle of a live stream of this GPU.
    unsafe fn fence(&self, stream: usize) -> Result<Box<dyn Fence>, String>;

    /// Starts to copy `from`, which is not empty, to `to`. Each may be on any GPU or on the host. The copy
    /// waits for none of the program's streams.
    ///
    /// # Safety
    ///
    /// Both must be as long, and stay valid until the fence has passed or failed.
    unsafe fn copy(&self, from: Span, to: Span) -> Result<Box<dyn Fence>, String>;

    /// At most 200 bytes by which a process on this host can [import](Self::import) `span`.
    fn export(&self, span: Span) -> Result<Vec<u8>, String>;

    /// Maps what a neighbour, or this process, has exported, for this GPU's copies. `key` must be checked.
    fn import(&self, key: &[u8]) -> Result<Box<dyn Mapping>, String>;
}

/// A point in a stream. Dropping it waits for nothing.
pub trait Fence: Send + Sync {
    /// Whether the stream has come so far. It never blocks.
    fn has_passed(&self) -> Result<bool, String>;

    /// Blocks until it has.
    fn wait(&self) -> Result<(), String>;
}

/// Another process's GPU memory. Dropping it is quiet, even if that process has gone.
pub trait Mapping: Send + Sync {
    /// What was exported, at its address here.
    fn span(&self) -> Span;
}

/// GPU memory as a file.
#[derive(Debug)]
pub struct DmaBuf {
    /// The dma-buf.
    pub file: OwnedFd,
    /// Where the span starts in it.
    pub offset: u64,
}
