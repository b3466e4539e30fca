//! Handing completions, failures and events to the caller.

use super::{Engine, Finished};
use crate::buffer::Buffer;
use crate::completion::{Completion, Event, Output};
use crate::error::TransferError;
use crate::message::{Peer, Request, Status};
use crate::requests::{Extra, Slot};
use crate::state::State;

impl Engine {
    /// Whether there is nothing to wait for: it has finished, or is not the caller's.
    #[inline(always)]
    pub fn is_over(&self, request: Request) -> bool {
        self.state.requests.is_over(request)
    }

    /// Whether it has been neither collected nor released.
    pub fn knows(&self, request: Request) -> bool {
        self.state.requests.get(request).is_some()
    }

    /// Whether it has finished with an error.
    pub fn has_failed(&self, request: Request) -> bool {
        let requests = &self.state.requests;
        requests.is_finished(request) && requests[request.index].error().is_some()
    }

    /// Goes up whenever a request finishes with an error.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.state.requests.errors()
    }

    /// Collects a request that [is over](Self::is_over).
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Completion {
        let finished = self.resolve(request);
        self.take_finished(request, finished)
    }

    /// What to collect, if the request has finished.
    #[inline(always)]
    pub fn finished(&self, request: Request) -> Option<Finished> {
        (self.state.requests.is_finished(request)).then_some(Finished(request.index))
    }

    /// What to collect, for a request that [is over](Self::is_over) in any way.
    #[inline]
    pub fn resolve(&mut self, request: Request) -> Finished {
        (self.finished(request)).unwrap_or_else(|| Finished(self.state.requests.stand_in(request)))
    }

    /// Collects what has just been found.
    // The one place where a completion is made, so that the caller's can stay in registers.
    #[inline(always)]
    pub fn take_finished(&mut self, request: Request, finished: Finished) -> Completion {
        let (buffer, status, cookie, extra) = self.state.requests.collect(finished.0, |slot| {
            (
                std::mem::take(&mut slot.buffer),
                slot.status,
                slot.cookie,
                slot.extra.take(),
            )
        });
        let (result, output) = match extra.map(|extra| *self.report_in(extra)) {
            None => (Ok(status), Output::None),
            Some(Extra { error, output }) => (error.map_or(Ok(status), Err), output),
        };
        Completion {
            request,
            buffer,
            result,
            cookie,
            output,
        }
    }

    /// As [`Self::take`], for a request that was given no buffer and makes none.
    #[inline(always)]
    pub fn take_result(&mut self, request: Request) -> Result<Status, TransferError> {
        let index = self.resolve(request).0;
        let take = |slot: &mut Slot| (slot.status, slot.extra.take());
        let (status, extra) = self.state.requests.collect(index, take);
        match extra.and_then(|extra| self.report_in(extra).error) {
            None => Ok(status),
            Some(error) => Err(error),
        }
    }

    /// The same, if it has finished with nothing more to tell. Any other is left as it is.
    #[inline(always)]
    pub fn take_status(&mut self, request: Request) -> Option<Status> {
        let requests = &mut self.state.requests;
        (requests.is_finished(request) && requests[request.index].extra.is_none())
            .then(|| requests.collect(request.index, |slot| slot.status))
    }

    #[cold]
    fn report_in(&mut self, mut extra: Box<Extra>) -> Box<Extra> {
        if let Some(TransferError::PeerFailed { peer, .. }) = extra.error {
            self.state.report(peer);
        }
        if extra.error.is_some() {
            extra.output = Output::None;
        }
        extra
    }

    /// Goes up whenever a request finishes.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.state.requests.serial()
    }

    /// The request that finished first, of those that have not been collected.
    #[inline]
    pub fn oldest_ready(&mut self) -> Option<Request> {
        self.state.requests.oldest_ready()
    }

    /// As [`Self::oldest_ready`], but gives each request once.
    pub fn pop_ready(&mut self) -> Option<Request> {
        self.state.requests.pop_ready()
    }

    /// How many requests it holds, released ones included.
    pub fn requests(&self) -> usize {
        self.state.requests.len()
    }

    /// The buffers that nobody will collect, once it is [shared](Self::share).
    pub fn garbage(&mut self) -> Vec<Buffer> {
        std::mem::take(&mut self.state.requests.garbage)
    }

    /// Why `peer` cannot be reached, if it cannot.
    pub fn failure(&mut self, peer: Peer) -> Option<TransferError> {
        let failure = self.state.usable(peer).err();
        failure.inspect(|_| self.state.report(peer))
    }

    /// The oldest departure of a peer of which the caller has not been told.
    pub fn next_failure(&mut self) -> Option<TransferError> {
        let peer = self.state.departed.oldest_unreported()?;
        self.state.report(peer);
        Some(self.state.departed.error(peer))
    }

    /// How many events there have been.
    pub fn events(&self) -> u64 {
        self.state.departed.serial
    }

    /// Whether [`Self::next_event`] has one to give.
    pub fn has_events(&self) -> bool {
        !self.state.departed.events.is_empty()
    }

    /// The oldest change in its peers.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.state.departed.events.pop_front()?;
        if let Event::Left(peer, _) = event {
            self.state.report(peer);
        }
        Some(event)
    }
}

impl State {
    /// Notes that the caller is being told of a peer's failure.
    pub(super) fn report(&mut self, peer: Peer) {
        match self.peers.get_mut(peer) {
            Some(them) => them.is_reported |= them.failure().is_some(),
            None => self.departed.report(peer),
        }
    }
}
