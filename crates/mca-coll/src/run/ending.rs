//! How a collective fails: it finds whom to blame, tells the group, and gets its memory back.

use mca_runtime::mca_core::log;
use mca_runtime::{Cause, Cue, Endpoint, Status, TransferError};

use super::{Ending, Flight, Steps};
use crate::revoke::{Notice, Trouble};
use crate::signature::collective_in;

/// A peer may have left because another died, so its loss is blamed only after this many ticks with no notice.
const DOUBT: u32 = 3;
/// For how many ticks notices are helped on their way, before they are left to later progress.
const PATIENCE: u32 = 20;

impl Steps<'_> {
    /// A send or receive has not ended as it should.
    #[cold]
    pub(super) fn note(&mut self, flight: Flight, result: Result<Status, TransferError>) {
        self.has_lost_track |= matches!(
            result,
            Err(TransferError::UnknownRequest | TransferError::TimedOut)
        );
        if self.ending.is_some() {
            return;
        }
        let (roll, culprit) = (&self.plan.roll, flight.rank);
        let witness = roll.rank;
        let notice = |trouble| Notice {
            trouble,
            culprit,
            witness,
        };
        let (notice, error, ticks) = match result {
            Ok(Status { tag, len, .. }) | Err(TransferError::Truncated { tag, len, .. }) => (
                notice(Trouble::Mismatch),
                self.mismatch(flight, tag, len),
                0,
            ),
            Err(TransferError::PeerFailed {
                peer,
                cause,
                detail,
                ..
            }) => {
                let detail = format!("it is rank {culprit} of group {:?}; {detail}", roll.name);
                let trouble = if cause == Cause::Closed {
                    Trouble::Closed
                } else {
                    Trouble::Lost
                };
                (
                    notice(trouble),
                    TransferError::peer_failed(peer, cause, &detail),
                    DOUBT,
                )
            }
            Err(error) => (self.own_fault(), error, 0),
        };
        self.ending = Some(Box::new(Ending::Suspecting {
            notice,
            error,
            ticks,
        }));
    }

    fn own_fault(&self) -> Notice {
        let (trouble, rank) = (Trouble::GaveUp, self.plan.roll.rank);
        Notice {
            trouble,
            culprit: rank,
            witness: rank,
        }
    }

    fn mismatch(&self, flight: Flight, tag: u64, len: usize) -> TransferError {
        let (roll, own) = (&self.plan.roll, self.plan.collective);
        let theirs = match collective_in(tag).filter(|&theirs| theirs != own.root(0)) {
            Some(theirs) => format!("called {theirs}"),
            None if tag == self.tag => format!(
                "sent {len} bytes where this count has {}",
                flight.span.len()
            ),
            None => {
                "called it with another count or root, has other `coll` parameters, or differs in \
                     which earlier calls were refused"
                    .into()
            }
        };
        let bytes: usize = self.blocks.spans[1..][self.blocks.inputs..]
            .iter()
            .map(|it| it.len())
            .sum();
        TransferError::mismatch(&format!(
            "ranks of group {:?} disagree: rank {} called {own} with an output of {} items, and rank {} {theirs}; \
             all must make the same calls in the same order",
            roll.name,
            roll.rank,
            bytes / own.element.size(),
            flight.rank,
        ))
    }

    /// Called at each tick, and from the first sign of trouble. Gives the error once nothing is under way.
    #[cold]
    pub(super) fn wind_up(&mut self, endpoint: &mut Endpoint, cue: Cue) -> Option<TransferError> {
        match (&cue, self.progress.ending.as_deref_mut()) {
            (Cue::Recall, _) => (self.flights.iter()).for_each(|it| endpoint.recall(it.request)),
            (
                Cue::Tick,
                Some(Ending::Failing {
                    error, ticks: 1, ..
                }),
            ) if let Some(Flight { rank, .. }) = self.progress.flights.first() => {
                log!(
                    self.plan.log,
                    WARN,
                    "a collective has failed, and ends when rank {rank} has made progress and let go \
                     of its memory: {error}"
                );
            }
            _ => {}
        }
        if let Some(Ending::Suspecting { ticks, .. } | Ending::Failing { ticks, .. }) =
            self.ending.as_deref_mut()
        {
            *ticks = ticks.saturating_sub(u32::from(cue == Cue::Tick));
        }
        if !matches!(self.ending.as_deref(), Some(Ending::Failing { .. })) {
            let (notice, error) = self.verdict(endpoint, cue)?;
            let roll = &self.plan.roll;
            let lasting = |notice: &Notice| match notice.trouble {
                Trouble::GaveUp => notice.error(roll),
                _ => error.clone(),
            };
            let news = notice.filter(|notice| roll.revoked.set(lasting(notice)).is_ok());
            let notices = news.map_or(Vec::new(), |notice| notice.spread(roll, endpoint));
            self.flights
                .iter()
                .for_each(|flight| endpoint.retract(flight.request));
            self.ending = Some(Box::new(Ending::Failing {
                error,
                notices,
                ticks: PATIENCE,
            }));
            self.collect(endpoint);
        }
        let Some(Ending::Failing {
            error,
            notices,
            ticks,
        }) = self.progress.ending.as_deref_mut()
        else {
            return None;
        };
        notices.retain(|&request| endpoint.collect(request).is_none());
        if !self.progress.flights.is_empty() || !notices.is_empty() && *ticks > 0 {
            return None;
        }
        notices
            .drain(..)
            .for_each(|request| endpoint.release(request));
        endpoint.discard(self.plan.roll.comm());
        endpoint.discard(self.plan.roll.notice_comm());
        Some(error.clone())
    }

    /// The error, once it is certain, and what the group has yet to be told.
    fn verdict(
        &self,
        endpoint: &mut Endpoint,
        cue: Cue,
    ) -> Option<(Option<Notice>, TransferError)> {
        let roll = &self.plan.roll;
        let suspicion = match self.ending.as_deref() {
            Some(Ending::Suspecting {
                notice,
                error,
                ticks,
            }) => Some((*notice, error, *ticks)),
            _ => None,
        };
        let is_plain =
            |it: &(Notice, _, _)| matches!(it.0.trouble, Trouble::Mismatch | Trouble::GaveUp);
        if let Some((notice, error, _)) = suspicion.filter(is_plain) {
            Some((Some(notice), error.clone()))
        } else if let Some(error) = roll.revoked.get() {
            Some((None, error.clone()))
        } else if let Some(notice) = Notice::find(roll, endpoint) {
            Some((Some(notice), notice.error(roll)))
        } else if let Some((notice, error, ticks)) = suspicion {
            (ticks == 0).then(|| (Some(notice), error.clone()))
        } else if let Cue::Stop(why) = cue {
            Some((Some(self.own_fault()), why))
        } else {
            None
        }
    }
}
