//! An open endpoint: its peers, and tagged messages to and from them.

mod job;
mod memory;
mod peers;
mod settings;
mod sleep;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use mca_core::job::Card;
use mca_core::{Exchange, Log};
use mca_msg::__private::Engine;
use mca_msg::{Buffer, Completion, Match, Peer, Request, Status, TransferError};

pub use self::job::Job;
pub use self::peers::LaneUse;
pub(crate) use self::settings::params;
use self::sleep::Alarm;

/// Moves tagged messages, and reads and writes peers' memory, over the transports that were chosen.
///
/// Nothing moves between calls: there is no thread behind it. Any call that waits, and
/// [`Self::progress`], moves everything that is under way. It can be sent to another thread, but not
/// shared.
#[doc(alias = "worker")]
pub struct Endpoint {
    engine: Engine,
    card: Card,
    alarm: Alarm,
    log: Log,
    strict: bool,
    degraded: Option<String>,
    /// Some launchers count leaving the job as the end of the process.
    exchange: Option<Box<dyn Exchange>>,
}

impl Endpoint {
    /// Sends a message, and returns when it no longer needs this process to make progress.
    ///
    /// A large message, or one to a peer that has fallen behind, waits for its receive.
    #[inline]
    pub fn send(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> Result<(), TransferError> {
        self.engine.send(peer, tag, bytes)
    }

    /// Receives the oldest message that `wanted` takes into the start of `bytes`.
    ///
    /// From any source, it fails as [`Self::wait`] does.
    #[inline]
    pub fn recv(&mut self, wanted: Match, bytes: &mut [u8]) -> Result<Status, TransferError> {
        self.engine.recv(wanted, bytes)
    }

    /// Starts a send. Messages to one peer are matched in the order they were started.
    ///
    /// The first of a burst leaves at once. The rest may be gathered until the next call that waits,
    /// tests or makes progress.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, tag: u64, buffer: impl Into<Buffer>) -> Request {
        self.engine.isend(peer, tag, buffer.into())
    }

    /// Starts a receive of at most the buffer's length.
    #[inline(always)]
    pub fn irecv(&mut self, wanted: Match, buffer: impl Into<Buffer>) -> Request {
        self.engine.irecv(wanted, buffer.into())
    }

    /// Waits for a request to finish, and hands its buffer back.
    ///
    /// A receive from any source might be waiting for a peer that has failed. So it ends with the
    /// first failure that no call has reported yet, or with [`TransferError::NoPeers`].
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Completion {
        self.engine.wait(request)
    }

    /// The completion of a request, if it has finished. It makes progress if it has not.
    #[inline]
    pub fn test(&mut self, request: Request) -> Option<Completion> {
        self.engine.test(request)
    }

    /// The completion of whichever request finished first. It makes progress if none has.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.engine.next_completion()
    }

    /// Makes progress, and describes the message that a receive would take now, leaving it there.
    pub fn probe(&mut self, wanted: Match) -> Result<Option<Status>, TransferError> {
        self.engine.probe(wanted)
    }

    /// Ends a receive that has no message yet, or a send that has not left this process.
    ///
    /// If it returns true the completion is [`TransferError::Cancelled`]; else the request goes on.
    pub fn cancel(&mut self, request: Request) -> bool {
        self.engine.cancel(request)
    }

    /// Moves what can move without waiting. Returns whether anything did.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.engine.progress()
    }

    /// Asks to sleep. If it returns true, the endpoint's descriptor turns readable when there is
    /// something to do. If false, something has happened: look at the requests and ask again.
    pub fn arm(&mut self) -> bool {
        let limit = self.engine.arm();
        limit.is_some_and(|limit| self.alarm.set(self.engine.descriptors(), limit).is_ok())
    }

    /// Finishes the transfers that are under way, within `transport_close_timeout`, and tells the
    /// peers. A peer that has already gone is no error.
    ///
    /// Dropping an endpoint does not wait, and may lose messages.
    pub fn close(self) -> Result<(), TransferError> {
        self.engine.close()
    }
}

/// For epoll, tokio's `AsyncFd` and the like. See [`Endpoint::arm`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.descriptor()
    }
}

impl AsRawFd for Endpoint {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("card", &self.card)
            .finish_non_exhaustive()
    }
}
