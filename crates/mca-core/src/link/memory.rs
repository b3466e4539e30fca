//! The optional part of a link: reading and writing a peer's memory.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::error::LinkError;
use super::peer::PeerIndex;
use crate::gpu::GpuContext;
use crate::span::Span;

/// What peers may do to registered memory.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Access<'a> {
    /// Read it: a message being sent, or memory that its owner shares. The pages may be read-only.
    Read,
    /// Write it: a message being received.
    Write,
    /// Read, write and do atomics: a long-lived region, which is a shared mapping of this file
    /// from its start.
    Region(BorrowedFd<'a>),
    /// Read and write it: long-lived memory that its owner has handed over, and that has no file.
    ReadWrite,
    /// Nothing: it is for this link's own puts and gets. Only a link with a
    /// [`min_registration`](super::Abilities::min_registration) is given it.
    Local,
}

/// A link's name for memory that it has registered.
pub type Registered = u64;

/// A link's name for a peer's key that it has imported.
pub type Imported = u64;

/// A place in a peer's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The peer.
    pub peer: PeerIndex,
    /// Its key.
    pub key: Imported,
    /// Bytes from the start of what the peer registered.
    pub offset: u64,
    /// A registration that has the operation's local span in it: for [`Access::Local`], or in a put for
    /// [`Access::Read`]. It lasts until the operation has finished or the peer is removed.
    pub local: Option<Registered>,
}

impl Target {
    /// The place at `offset` under a peer's key.
    #[inline]
    pub fn new(peer: PeerIndex, key: Imported, offset: u64) -> Self {
        Self {
            peer,
            key,
            offset,
            local: None,
        }
    }

    /// The same, with this as its [`local`](Self::local).
    #[inline]
    #[must_use]
    pub fn within(self, local: Option<Registered>) -> Self {
        Self { local, ..self }
    }
}

/// An operation on an aligned 64-bit word. Each yields the value from before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Atomic {
    /// Adds this, wrapping.
    Add(u64),
    /// Stores this.
    Swap(u64),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// The value that allows the store.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}

impl Atomic {
    /// Applies it to a word that this process can reach, and returns the value from before.
    #[inline]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        match self {
            Self::Add(value) => word.fetch_add(value, SeqCst),
            Self::Swap(value) => word.swap(value, SeqCst),
            Self::CompareSwap { expected, new } => word
                .compare_exchange(expected, new, SeqCst, SeqCst)
                .unwrap_or_else(|found| found),
        }
    }
}

/// What became of an operation at the moment it was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It has finished, with the value that an atomic found, else 0.
    Done(u64),
    /// A later poll gives its token to [`Sink::done`](super::Sink::done), or fails the peer.
    Started,
    /// There is no room: poll and try again.
    Full,
}

/// Puts, gets and atomics. An operation has finished only when its effect is visible at the target.
///
/// Operations are in no order, among themselves or with frames. The caller checks offsets against
/// the length that the peer stated, and asks for at most 1 GiB at a time. Where the device needs
/// the local side registered too, and [`Target::local`] names nothing, the link sees to that.
pub trait RemoteMemory {
    /// Opens `span`, which is not empty, to peers. On an error the caller copies through frames.
    ///
    /// # Safety
    ///
    /// `span` must stay valid for `access` until it is deregistered or the link is dropped. With a
    /// [`min_registration`](super::Abilities::min_registration), it need only do so while it is used.
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError>;

    /// As [`Self::register`], of memory on a GPU, which the CPU must not touch. Its registration is always
    /// named in [`Target::local`]. Only a link with a
    /// [`min_registration`](super::Abilities::min_registration) is asked. On an error the caller stages
    /// the bytes through the host.
    ///
    /// # Safety
    ///
    /// As for that.
    unsafe fn register_gpu(
        &mut self,
        _span: Span,
        _access: Access<'_>,
        _gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        Err(LinkError::new("this transport does not reach GPU memory"))
    }

    /// False if the link has had to end it, to cut a peer off. The caller then deregisters it, and makes another.
    fn is_registered(&mut self, _registered: Registered) -> bool {
        true
    }

    /// Ends a registration. Nothing of it may be kept, since the memory may now be freed.
    ///
    /// A link need not stop a peer that still uses the key. So each peer that was given it must
    /// have said that it has finished with it, or have been removed.
    fn deregister(&mut self, registered: Registered);

    /// Appends to `key` what `peer` needs to reach the memory: at most 900 bytes.
    fn export(
        &mut self,
        registered: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError>;

    /// Takes in a peer's key. On an error the caller copies through frames.
    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError>;

    /// Forgets a key, which no unfinished operation uses.
    fn release(&mut self, peer: PeerIndex, key: Imported);

    /// Writes `from` to the target.
    ///
    /// # Safety
    ///
    /// `from` must stay readable until the operation finishes or the peer is removed.
    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome;

    /// Reads from the target into `into`.
    ///
    /// # Safety
    ///
    /// `into` must stay writable, and otherwise unused, until the operation finishes or the peer is
    /// removed.
    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome;

    /// Applies `operation` to a word of a region. Called only if
    /// [`Abilities::atomics`](super::Abilities::atomics) or
    /// [`card_atomics`](super::Abilities::card_atomics) is set.
    fn atomic(&mut self, _operation: Atomic, _at: Target, _token: u64) -> Outcome {
        Outcome::Full
    }
}
