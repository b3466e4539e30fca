//! Starting steps in order, each as soon as no send or receive uses its memory.

#![allow(unsafe_code)]

use std::slice::{from_raw_parts, from_raw_parts_mut};

use mca_runtime::mca_core::link::Span;
use mca_runtime::{Endpoint, Match};

use super::{Flight, Steps};
use crate::memory::overlap;
use crate::reduce::divide;
use crate::schedule::{Piece, Step};
use crate::signature::SEQUENCE;

const MOST_FLIGHTS: usize = 32;
/// How many bytes are copied or reduced before other requests get their turn.
const BUDGET: usize = 1 << 20;

impl Steps<'_> {
    /// Returns whether it has stopped only to give others their turn.
    #[inline(always)]
    pub(super) fn start_steps(&mut self, endpoint: &mut Endpoint) -> bool {
        let (mut worked, mut has_looked) = (0, true);
        while self.ending.is_none() && worked < BUDGET {
            let step = self.plan.schedule.steps.get(self.next).copied();
            match step.and_then(|step| self.start(endpoint, step)) {
                Some(bytes) => {
                    (self.next, worked, has_looked) = (self.next + 1, worked + bytes, false)
                }
                None if has_looked => return false,
                // A request may have finished at once.
                None => {
                    self.collect(endpoint);
                    has_looked = true;
                }
            }
        }
        self.collect(endpoint);
        self.ending.is_none()
    }

    /// The memory of a piece, unless a flight stands in the way.
    #[inline(always)]
    fn claim(&self, piece: Piece, is_written: bool) -> Option<Span> {
        let span = self.blocks.spans[piece.block].part(piece.offset, piece.len)?;
        let is_in_the_way = |it: &Flight| (is_written || it.is_receive) && overlap(it.span, span);
        (!self.flights.iter().any(is_in_the_way)).then_some(span)
    }

    /// How many bytes it has worked on, or `None` if the step must wait.
    #[inline(always)]
    fn start(&mut self, endpoint: &mut Endpoint, step: Step) -> Option<usize> {
        let plan = self.plan;
        match step {
            Step::Send(rank, piece) | Step::Recv(rank, piece) => {
                let (is_receive, peer) = (
                    matches!(step, Step::Recv(..)),
                    plan.roll.peers[rank as usize],
                );
                let span = (self.claim(piece, is_receive))
                    .filter(|_| self.flights.len() < MOST_FLIGHTS)?;
                let (comm, start) = (plan.roll.comm(), span.start());
                // SAFETY: the schedule is sound, so it writes no input. The flight keeps other steps off the span, and
                // the run from ending, until its request has been collected.
                let request = unsafe {
                    match is_receive {
                        false
                            if endpoint.try_send_in(
                                comm,
                                peer,
                                self.tag,
                                from_raw_parts(start, span.len()),
                            ) =>
                        {
                            return Some(span.len());
                        }
                        true => {
                            let wanted = Match::new(peer, self.tag).mask(SEQUENCE).comm(comm);
                            endpoint.irecv_into(wanted, from_raw_parts_mut(start, span.len()))
                        }
                        false => endpoint.isend_from(
                            comm,
                            peer,
                            self.tag,
                            from_raw_parts(start, span.len()),
                        ),
                    }
                };
                self.flights.push(Flight {
                    request,
                    rank,
                    span,
                    is_receive,
                });
                Some(0)
            }
            Step::Copy(into, from) => {
                let from = self.claim(from, false)?;
                if self.blocks.spans[into.block].part(into.offset, into.len) != Some(from) {
                    // SAFETY: both are free and equally long, and the first may be written.
                    unsafe {
                        std::ptr::copy(from.start(), self.claim(into, true)?.start(), from.len())
                    };
                }
                Some(from.len())
            }
            Step::Reduce(into, from) => {
                let (into, from) = (self.claim(into, true)?, self.claim(from, false)?);
                // SAFETY: as for a copy. What overlaps is read from a copy.
                unsafe {
                    let copy = overlap(into, from)
                        .then(|| from_raw_parts(from.start(), from.len()).to_vec());
                    let from = copy
                        .as_deref()
                        .unwrap_or_else(|| from_raw_parts(from.start(), from.len()));
                    (plan.kernel)(from_raw_parts_mut(into.start(), into.len()), from);
                }
                Some(into.len())
            }
            Step::Divide(sums) => {
                let sums = self.claim(sums, true)?;
                // SAFETY: it is free, and may be written.
                let items = unsafe { from_raw_parts_mut(sums.start(), sums.len()) };
                divide(plan.collective.element, items, plan.roll.size());
                Some(sums.len())
            }
            Step::Wait => self.flights.is_empty().then_some(0),
        }
    }
}
