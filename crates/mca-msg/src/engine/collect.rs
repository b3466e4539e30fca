//! Handing completions, failures and events to the caller.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Completion, Event, Output};
use crate::error::TransferError;
use crate::message::{Peer, Request, Status};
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

    /// Collects a request that has succeeded with nothing more to say, as most do.
    #[inline(always)]
    pub fn take_plain(&mut self, request: Request) -> Option<Completion> {
        self.state.requests.take_plain(request, |slot| Completion {
            request,
            buffer: std::mem::take(&mut slot.buffer),
            result: Ok(slot.status),
            cookie: slot.cookie,
            output: Output::None,
        })
    }

    /// Collects a request that [is over](Self::is_over).
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Completion {
        self.take_plain(request)
            .unwrap_or_else(|| self.take_other(request))
    }

    /// As [`Self::take`], for a request that was given no buffer and makes none.
    #[inline(always)]
    pub fn take_result(&mut self, request: Request) -> Result<Status, TransferError> {
        let plain = self.state.requests.take_plain(request, |slot| slot.status);
        plain.map_or_else(|| self.take_slowly(request).result, Ok)
    }

    /// As [`Self::take`], for one that is not plain.
    #[inline(always)]
    pub fn take_other(&mut self, request: Request) -> Completion {
        // A call that wrote straight to the caller's completion would keep the plain one in memory too.
        self.set_aside(request);
        (self.taken.take())
            .unwrap_or_else(|| Completion::failed(request, TransferError::UnknownRequest))
    }

    #[cold]
    #[inline(never)]
    fn set_aside(&mut self, request: Request) {
        self.taken = Some(self.take_slowly(request));
    }

    #[inline(never)]
    fn take_slowly(&mut self, request: Request) -> Completion {
        let done = self.state.requests.take(request);
        if let Err(TransferError::PeerFailed { peer, .. }) = done.result {
            self.state.report(peer);
        }
        done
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
