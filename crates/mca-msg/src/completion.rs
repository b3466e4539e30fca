//! What an endpoint reports.

use crate::buffer::Buffer;
use crate::error::TransferError;
use crate::message::{Message, Peer, Request, Status};
use crate::region::RemoteRegion;

/// The end of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the call returned.
    pub request: Request,
    /// The buffer that it took, handed back on failure too.
    pub buffer: Buffer,
    /// How it went.
    pub result: Result<Status, TransferError>,
    /// What [`Op::cookie`](crate::Op::cookie) was given, else 0.
    pub cookie: u64,
    /// What it found or made.
    pub output: Output,
}

impl Completion {
    /// The status and the buffer, or the error.
    pub fn into_result(self) -> Result<(Status, Buffer), TransferError> {
        Ok((self.result?, self.buffer))
    }
}

/// The completion of a request that could not be made.
impl From<TransferError> for Completion {
    fn from(error: TransferError) -> Self {
        let (index, generation) = (u32::MAX, 0);
        Self {
            request: Request { index, generation },
            buffer: Buffer::default(),
            result: Err(error),
            cookie: 0,
            output: Output::None,
        }
    }
}

/// What a request found or made, besides its status.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Output {
    /// Nothing, or it failed.
    #[default]
    None,
    /// What an atomic found, or a counter reached.
    Value(u64),
    /// The region that was attached.
    Region(RemoteRegion),
    /// The message that was claimed.
    Message(Message),
}

impl Output {
    /// What an atomic found, or a counter reached.
    pub fn value(&self) -> Option<u64> {
        match self {
            Self::Value(value) => Some(*value),
            _ => None,
        }
    }

    /// The region that was attached.
    pub fn region(&self) -> Option<RemoteRegion> {
        match self {
            Self::Region(region) => Some(*region),
            _ => None,
        }
    }

    /// The message that was claimed.
    pub fn into_message(self) -> Option<Message> {
        match self {
            Self::Message(message) => Some(message),
            _ => None,
        }
    }
}

/// A change in an endpoint's peers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It was added, by its card or by a connection from either end.
    Joined(Peer),
    /// It closed, failed or was removed, and its requests have ended.
    Left(Peer, TransferError),
}
