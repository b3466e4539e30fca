//! Requests for work that is done outside the engine: connects and tasks.

use super::Engine;
use crate::buffer::Buffer;
use crate::error::TransferError;
use crate::message::{Peer, Request};
use crate::requests::{RECALLED, Stage};

impl Engine {
    /// Starts a request for work that the caller does, and ends with [`Self::finish_external`].
    pub fn begin_external(&mut self) -> Request {
        match self.state.open() {
            Ok(()) => self.state.requests.insert_bare(Stage::Watching, 0),
            Err(error) => self.state.requests.insert_failed(Buffer::default(), error),
        }
    }

    /// Whether that work is still wanted.
    pub fn is_external(&self, request: Request) -> bool {
        self.state.requests.is_at(request, Stage::Watching)
    }

    /// Ends it, unless it has been cancelled.
    pub fn finish_external(&mut self, request: Request, result: Result<Peer, TransferError>) {
        let requests = &mut self.state.requests;
        match result {
            _ if !requests.is_at(request, Stage::Watching) => {}
            Ok(peer) => {
                requests[request.index].status.peer = peer;
                requests.finish(request.index);
            }
            Err(error) => requests.fail(request.index, error),
        }
    }

    /// Starts a request that only [`Self::finish_task`] or the engine's end can end.
    pub fn begin_task(&mut self) -> Request {
        self.state.requests.insert_bare(Stage::Running, 0)
    }

    /// Why the task should stop, if that has been asked since the last call.
    #[inline]
    pub fn take_stop(&mut self, request: Request) -> Option<TransferError> {
        let requests = &mut self.state.requests;
        let is_running = requests.is_at(request, Stage::Running);
        is_running
            .then(|| requests[request.index].extra.take())??
            .error
    }

    /// Whether the task has been recalled since the last call.
    #[inline]
    pub fn take_recall(&mut self, request: Request) -> bool {
        let requests = &mut self.state.requests;
        requests.is_at(request, Stage::Running) && {
            let flags = &mut requests[request.index].flags;
            std::mem::replace(flags, *flags & !RECALLED) & RECALLED != 0
        }
    }

    /// Ends it, with the buffer for its completion.
    pub fn finish_task(
        &mut self,
        request: Request,
        result: Result<(), TransferError>,
        buffer: Buffer,
    ) {
        let requests = &mut self.state.requests;
        if !requests.is_at(request, Stage::Running) {
            return requests.discard(buffer);
        }
        let slot = &mut requests[request.index];
        (slot.status.len, slot.extra) = (buffer.len(), None);
        slot.buffer = buffer;
        match result {
            Ok(()) => requests.finish(request.index),
            Err(error) => requests.fail(request.index, error),
        }
    }
}
