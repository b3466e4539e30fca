use std::fmt;
use std::sync::Arc;

use mca_core::link::Span;

use crate::message::Peer;

/// Why a transfer did not happen, or not in whole.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
// A whole word for the tag keeps moves of a `Result` aligned, which small messages notice.
#[repr(u64)]
pub enum TransferError {
    /// The message was longer than the buffer, which holds its start. The rest is gone.
    #[error(
        "a message of {len} bytes from peer {peer} with tag {tag} did not fit a buffer of \
         {capacity}; probe for the length first"
    )]
    #[non_exhaustive]
    Truncated {
        /// Who sent it.
        peer: Peer,
        /// Its tag.
        tag: u64,
        /// Its whole length.
        len: usize,
        /// The length of the buffer.
        capacity: usize,
    },
    /// The request was cancelled.
    #[error("the request was cancelled")]
    Cancelled,
    /// The request's time ran out.
    #[error("the request's time ran out")]
    TimedOut,
    /// The message was longer than its receive allowed, and is gone.
    #[error(
        "a message of {len} bytes from peer {peer} with tag {tag} was discarded, as its receive \
         allows {max_len}"
    )]
    #[non_exhaustive]
    TooLong {
        /// Who sent it.
        peer: Peer,
        /// Its tag.
        tag: u64,
        /// Its length.
        len: usize,
        /// What the receive allowed.
        max_len: usize,
    },
    /// The send waited for a receive that could never be posted, and was taken back.
    #[error(
        "deadlock: this send waits for peer {peer} to receive, and that peer waits for another \
         message from here, or in a send that leads back here; post the receive first, or use isend \
         or sendrecv. A send waits if it is long, or past transport_eager_window"
    )]
    #[non_exhaustive]
    Deadlock {
        /// The peer that it was for.
        peer: Peer,
    },
    /// The receive would wait for ever behind messages that have not been received.
    #[error(
        "peer {peer} can send nothing more, as {limit} of its messages wait here unreceived \
         (transport_max_announced); receive those first, or raise it"
    )]
    #[non_exhaustive]
    Backlog {
        /// The sender.
        peer: Peer,
        /// The value of `transport_max_announced`.
        limit: usize,
    },
    /// This process inherited the endpoint or region through `fork`.
    #[error(
        "this endpoint was inherited through fork, and still belongs to the parent; open a new one \
         in the child"
    )]
    Forked,
    /// The endpoint itself has ended.
    #[error("the endpoint has ended: {why}")]
    #[non_exhaustive]
    Ended {
        /// What ended it.
        why: &'static str,
    },
    /// A connection by address was not made.
    #[error("{detail}")]
    #[non_exhaustive]
    Connect {
        /// The address, the cause and the remedy.
        detail: Arc<str>,
        /// Whether the listener has another token, so that trying again is of no use.
        is_token_wrong: bool,
    },
    /// The memory does not allow this.
    #[error("not allowed: {why}")]
    #[non_exhaustive]
    Denied {
        /// Why not.
        why: &'static str,
    },
    /// The peer can no longer be reached. Other peers are not affected.
    #[error("peer {peer} {cause}: {detail}")]
    #[non_exhaustive]
    PeerFailed {
        /// The peer.
        peer: Peer,
        /// What became of it.
        cause: Cause,
        /// Its host, and what was seen.
        detail: Arc<str>,
    },
    /// The processes that work together made calls that do not fit each other.
    #[error("{detail}")]
    #[non_exhaustive]
    Mismatch {
        /// Who, and in what.
        detail: Arc<str>,
    },
    /// Another process has given up work that this request was part of.
    #[error("{detail}")]
    #[non_exhaustive]
    Revoked {
        /// Who has.
        detail: Arc<str>,
    },
    /// A lane failed under an atomic, or a signal, that its card was carrying. The peer lives.
    #[error(
        "a lane to peer {peer} failed under this atomic or signal, which was applied once or not at \
         all; read the word to learn which"
    )]
    #[non_exhaustive]
    InDoubt {
        /// The target.
        peer: Peer,
    },
    /// No peer has this number.
    #[error("there is no peer {0}; add its card first")]
    UnknownPeer(Peer),
    /// A wait for a message from any source, or from the endpoint itself, would never end.
    #[error("no peer is left that could send a message")]
    NoPeers,
    /// The request is another endpoint's, or its completion was already taken.
    #[error("the request is another endpoint's, or its completion was already taken")]
    UnknownRequest,
    /// The bytes asked for are not all inside the region.
    #[error("{len} bytes at offset {offset} do not lie inside a region of {size} bytes")]
    #[non_exhaustive]
    OutOfRange {
        /// Where they start.
        offset: usize,
        /// How many they are.
        len: usize,
        /// The length of the region.
        size: usize,
    },
    /// A 64-bit word must start at a multiple of 8.
    #[error("offset {offset} is not a multiple of 8, as that of a 64-bit word must be")]
    #[non_exhaustive]
    Misaligned {
        /// The offset given.
        offset: usize,
    },
    /// The key or region is stale, damaged or from elsewhere.
    #[error("bad key: {why}")]
    #[non_exhaustive]
    BadKey {
        /// Which of these.
        why: &'static str,
    },
    /// The system would not give memory for a region or a message.
    #[error("cannot allocate {len} bytes: {detail}")]
    #[non_exhaustive]
    NoMemory {
        /// The length asked for.
        len: usize,
        /// What the system said.
        detail: Arc<str>,
    },
    /// The GPU's driver has refused, or the GPU has failed.
    #[error("{detail}")]
    #[non_exhaustive]
    Gpu {
        /// What the driver said.
        detail: Arc<str>,
    },
    /// A counter did not reach its value in time.
    #[error("the counter was still at {value} when the time ran out")]
    #[non_exhaustive]
    CounterTimeout {
        /// What it had reached.
        value: u64,
    },
    /// Closing gave up with data still on its way.
    #[error(
        "closed before peer {peer} had taken all that was sent to it; have it receive, or raise \
         transport_close_timeout"
    )]
    #[non_exhaustive]
    CloseTimeout {
        /// The first such peer.
        peer: Peer,
    },
}

impl TransferError {
    pub(crate) const READ_ONLY: Self = Self::Denied {
        why: "the memory is shared read-only",
    };

    pub(crate) fn gpu(detail: String) -> Self {
        let detail = detail.into();
        Self::Gpu { detail }
    }

    /// [`Self::Ended`], for this reason.
    pub const fn ended(why: &'static str) -> Self {
        Self::Ended { why }
    }

    /// [`Self::Connect`], with this text.
    pub fn connect(detail: &str) -> Self {
        let (detail, is_token_wrong) = (detail.into(), false);
        Self::Connect {
            detail,
            is_token_wrong,
        }
    }

    /// The same, where the listener has another token.
    pub fn wrong_token(detail: &str) -> Self {
        let (detail, is_token_wrong) = (detail.into(), true);
        Self::Connect {
            detail,
            is_token_wrong,
        }
    }

    /// [`Self::PeerFailed`], with these.
    pub fn peer_failed(peer: Peer, cause: Cause, detail: &str) -> Self {
        let detail = detail.into();
        Self::PeerFailed {
            peer,
            cause,
            detail,
        }
    }

    /// [`Self::Mismatch`], with this text.
    pub fn mismatch(detail: &str) -> Self {
        let detail = detail.into();
        Self::Mismatch { detail }
    }

    /// [`Self::Revoked`], with this text.
    pub fn revoked(detail: &str) -> Self {
        let detail = detail.into();
        Self::Revoked { detail }
    }

    /// [`Self::CounterTimeout`], at this value.
    pub fn counter_timeout(value: u64) -> Self {
        Self::CounterTimeout { value }
    }

    /// What became of the peer, if this is a peer's failure.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::PeerFailed { cause, .. } => Some(*cause),
            _ => None,
        }
    }
}

/// The `len` bytes of `whole` from `offset` on, or [`TransferError::OutOfRange`].
#[inline]
pub(crate) fn part_of(whole: Span, offset: usize, len: usize) -> Result<Span, TransferError> {
    let size = whole.len();
    (whole.part(offset, len)).ok_or(TransferError::OutOfRange { offset, len, size })
}

/// What became of a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Its process died, or it cannot be reached.
    Lost,
    /// It did not answer within `transport_peer_timeout`.
    Silent,
    /// It closed its endpoint, or removed this peer.
    Closed,
    /// This endpoint removed it.
    Removed,
    /// It sent something that the protocol does not allow.
    Protocol,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lost => "was lost",
            Self::Silent => "does not answer",
            Self::Closed => "has closed",
            Self::Removed => "was removed",
            Self::Protocol => "broke the protocol",
        })
    }
}
