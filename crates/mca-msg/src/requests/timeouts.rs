//! Requests whose time runs out.

use std::time::Duration;

use super::Requests;
use super::slot::{EXPIRED, TIMED};
use crate::message::Request;

impl Requests {
    pub(crate) fn set_timeout(&mut self, request: Request, timeout: Duration) {
        self.unstarted.push((request, timeout));
    }

    #[inline]
    pub(crate) fn has_timeouts(&self) -> bool {
        self.has_new_timeouts() || !self.deadlines.is_empty()
    }

    pub(crate) fn has_new_timeouts(&self) -> bool {
        !self.unstarted.is_empty()
    }

    pub(super) fn stop_timer(&mut self, index: u32) {
        if self[index].flags & TIMED != 0 {
            self[index].flags &= !TIMED;
            self.deadlines.remove(index);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| deadline)
    }

    /// Lets the caller collect the next request whose time has run out, and returns it.
    pub(crate) fn expire_next(&mut self, now: Duration) -> Option<u32> {
        for (request, timeout) in std::mem::take(&mut self.unstarted) {
            if !self.is_over(request) && !self[request.index].is_given_up() {
                self.stop_timer(request.index);
                self[request.index].flags |= TIMED;
                self.deadlines
                    .insert(request.index, now.saturating_add(timeout));
            }
        }
        let (_, index) = self.deadlines.first().filter(|first| first.0 <= now)?;
        self.stop_timer(index);
        self.make_ready(index, |slot| slot.flags |= EXPIRED);
        Some(index)
    }
}
