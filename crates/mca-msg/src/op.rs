//! What a request is asked to do.

use std::time::Duration;

use mca_core::link::Atomic;
use smallvec::{SmallVec, smallvec};

use crate::buffer::Buffer;
use crate::message::{CommId, Match, Message, Peer};
use crate::region::{Key, Region, RemoteRegion};

/// An operation, to be submitted to an endpoint or a handle.
///
/// ```
/// # use std::time::Duration;
/// # use mca_msg::{CommId, Op};
/// let op = Op::send(3, 7, b"hello".to_vec())
///     .comm(CommId::named("my-library"))
///     .cookie(42)
///     .timeout(Duration::from_secs(5));
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until it is submitted"]
pub struct Op {
    pub(crate) kind: Kind,
    pub(crate) buffer: Buffer,
    pub(crate) cookie: u64,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Send(Peer, CommId, u64),
    Recv(Match),
    RecvAlloc(Match, usize),
    Claim(Match),
    RecvClaimed(Message),
    /// The targets, the offset and the counter.
    Put(SmallVec<[RemoteRegion; 1]>, usize, Option<usize>),
    Get(RemoteRegion, usize),
    PutBlocks(RemoteRegion, Vec<Block>),
    GetBlocks(RemoteRegion, Vec<Block>),
    Atomic(RemoteRegion, usize, Atomic),
    Attach(Key),
    Withdraw(Region),
    Flush(Option<Peer>),
    /// The region, the offset and the value to reach.
    Counter(Key, usize, u64),
}

/// One stretch of a list of blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// Where it starts in the region.
    pub remote: usize,
    /// Where it starts in the buffer.
    pub local: usize,
    /// Its length in bytes.
    pub len: usize,
}

impl Op {
    #[inline]
    fn on(buffer: impl Into<Buffer>, kind: Kind) -> Self {
        Self {
            kind,
            buffer: buffer.into(),
            cookie: 0,
            timeout: None,
        }
    }

    #[inline]
    fn bare(kind: Kind) -> Self {
        Self::on(Buffer::default(), kind)
    }

    /// Sends a message. It finishes when the message no longer needs this process.
    #[inline]
    pub fn send(to: Peer, tag: u64, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::Send(to, CommId::default(), tag))
    }

    /// Receives a message of at most the buffer's length.
    #[inline]
    pub fn recv(wanted: Match, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::Recv(wanted))
    }

    /// Receives a message into a new vector of its own length. One of more than `max_len` bytes is
    /// discarded, with [`TooLong`](crate::TransferError::TooLong).
    pub fn recv_alloc(wanted: Match, max_len: usize) -> Self {
        Self::bare(Kind::RecvAlloc(wanted, max_len))
    }

    /// Waits for a message as a receive does, and sets it aside. The output is a [`Message`].
    #[doc(alias = "mprobe")]
    pub fn claim(wanted: Match) -> Self {
        Self::bare(Kind::Claim(wanted))
    }

    /// Receives a message that was claimed.
    #[doc(alias = "mrecv")]
    pub fn recv_claimed(message: Message, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::RecvClaimed(message))
    }

    /// Writes the buffer at `offset`.
    pub fn put(to: RemoteRegion, offset: usize, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::Put(smallvec![to], offset, None))
    }

    /// Puts to each target. Once the data is visible there, its word at `counter` goes up by one.
    ///
    /// If a target has failed, the others are still served and the completion names it.
    pub fn put_signal(
        targets: &[RemoteRegion],
        offset: usize,
        buffer: impl Into<Buffer>,
        counter: usize,
    ) -> Self {
        Self::on(buffer, Kind::Put(targets.into(), offset, Some(counter)))
    }

    /// Fills the buffer from `offset`.
    pub fn get(from: RemoteRegion, offset: usize, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::Get(from, offset))
    }

    /// Writes each block of the buffer to its place in the region, in no order.
    pub fn put_blocks(to: RemoteRegion, blocks: Vec<Block>, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::PutBlocks(to, blocks))
    }

    /// Reads each block of the region to its place in the buffer, in no order.
    pub fn get_blocks(from: RemoteRegion, blocks: Vec<Block>, buffer: impl Into<Buffer>) -> Self {
        Self::on(buffer, Kind::GetBlocks(from, blocks))
    }

    /// Acts on an aligned 64-bit word. The output is its old value.
    pub fn atomic(remote: RemoteRegion, offset: usize, operation: Atomic) -> Self {
        Self::bare(Kind::Atomic(remote, offset, operation))
    }

    /// Asks a region's owner for access. The output is a [`RemoteRegion`].
    pub fn attach(key: Key) -> Self {
        Self::bare(Kind::Attach(key))
    }

    /// Ends access to a region. It finishes when every peer that attached has let go or failed,
    /// and hands back the buffer that was exposed, if it was one.
    pub fn withdraw(region: Region) -> Self {
        Self::bare(Kind::Withdraw(region))
    }

    /// Finishes when the puts, gets and atomics already started to `peer` have.
    pub fn flush(peer: Peer) -> Self {
        Self::bare(Kind::Flush(Some(peer)))
    }

    /// [`Self::flush`] for every peer.
    pub fn flush_all() -> Self {
        Self::bare(Kind::Flush(None))
    }

    /// Finishes when the word at `counter` of this endpoint's region is `at_least`. The output is
    /// its value. It fails if a peer is lost that no call has reported, or the last one leaves.
    pub fn counter(region: &Region, counter: usize, at_least: u64) -> Self {
        Self::bare(Kind::Counter(region.key(), counter, at_least))
    }

    /// Sends or receives in this tag space. Other operations have none.
    #[inline]
    pub fn comm(mut self, id: CommId) -> Self {
        match &mut self.kind {
            Kind::Send(_, comm, _) => *comm = id,
            Kind::Recv(wanted) | Kind::RecvAlloc(wanted, _) | Kind::Claim(wanted) => {
                *wanted = wanted.comm(id);
            }
            _ => {}
        }
        self
    }

    /// A number of the caller's, which the completion carries.
    #[inline]
    pub fn cookie(self, cookie: u64) -> Self {
        Self { cookie, ..self }
    }

    /// Ends it with [`TimedOut`](crate::TransferError::TimedOut) if it has not finished in this
    /// time, which counts from the endpoint's next progress.
    ///
    /// A receive then loses no message. A send is taken back unless its receive has begun. If a
    /// link or a peer may still be using the buffer, the completion comes without it, and the
    /// endpoint drops it later.
    #[inline]
    #[doc(alias = "deadline")]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}
