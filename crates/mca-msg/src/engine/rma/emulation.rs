//! Puts, gets and atomics in frames, for links that cannot do them. The target's polls apply them.
//!
//! They travel in order on the first lane and are answered in order, so an answer needs no name.

use std::collections::VecDeque;
use std::sync::Arc;

use mca_core::link::{Head, Span};

use super::{Action, Step};
use crate::engine::pump::Owner;
use crate::engine::send::bytes_of;
use crate::engine::{Engine, State, copy};
use crate::region::Mapping;
use crate::{Peer, wire};

/// Bounds the answers that a target may have to hold for one origin.
const MAX_UNANSWERED: usize = 1024;

#[derive(Default)]
pub(in crate::engine) struct Emulation {
    unsent: VecDeque<Ask>,
    unanswered: VecDeque<Ask>,
    answers: VecDeque<Answer>,
}

#[derive(Clone, Copy)]
struct Ask {
    operation: usize,
    region: u64,
    /// What is left of it to send, or to receive.
    step: Step,
}

enum Answer {
    Value(u64),
    /// What is left to send of a get, and the mapping that keeps it valid.
    Bytes(Span, #[expect(dead_code)] Arc<Mapping>),
}

impl Emulation {
    pub(in crate::engine) fn has_backlog(&self) -> bool {
        !self.unsent.is_empty() || !self.answers.is_empty()
    }
}

/// The first `most` bytes, and the rest.
fn cut(span: Span, most: usize) -> (Span, Span) {
    let len = span.len().min(most);
    let rest = Span::new(span.start().wrapping_add(len), span.len() - len);
    (Span::new(span.start(), len), rest)
}

impl Engine {
    pub(super) fn emulate(&mut self, operation: usize, step: Step) {
        self.state.operations[operation].pending += 1;
        let remote = self.state.operations[operation].remote;
        let region = self.state.regions.attachments[remote.index].region;
        let ask = Ask {
            operation,
            region,
            step,
        };
        self.state.emulation(remote.peer).unsent.push_back(ask);
    }

    pub(in crate::engine) fn pump_emulation(&mut self, peer: Peer) -> bool {
        let Some(mut emulation) = self.state.peers[peer as usize].emulation.take() else {
            return false;
        };
        let moved = self.send_answers(peer, &mut emulation) | self.send_asks(peer, &mut emulation);
        self.state.peers[peer as usize].emulation = Some(emulation);
        moved
    }

    fn send_answers(&mut self, peer: Peer, emulation: &mut Emulation) -> bool {
        let link = self.state.peers[peer as usize].link;
        let mut moved = false;
        while let Some(answer) = emulation.answers.front_mut() {
            let (value, body, rest) = match answer {
                Answer::Value(value) => (*value, &[][..], None),
                Answer::Bytes(span, _) => {
                    let (piece, rest) = cut(*span, self.links[link].abilities.max_body);
                    // SAFETY: the answer holds the mapping. The link only copies the bytes, and a
                    // put that races with the get may tear them, as it may on any link.
                    (0, unsafe { bytes_of(piece) }, Some((span, rest)))
                }
            };
            if !self.transmit(link, peer, wire::head(wire::ANSWER, 0, value), body) {
                break;
            }
            moved = true;
            match rest {
                Some((span, rest)) if !rest.is_empty() => *span = rest,
                _ => drop(emulation.answers.pop_front()),
            }
        }
        moved
    }

    fn send_asks(&mut self, peer: Peer, emulation: &mut Emulation) -> bool {
        let link = self.state.peers[peer as usize].link;
        let mut moved = false;
        while emulation.unanswered.len() < MAX_UNANSWERED
            && let Some(Ask { region, step, .. }) = emulation.unsent.front_mut()
        {
            let offset = step.offset as u64;
            let (piece, rest) = cut(step.span, self.links[link].abilities.max_body);
            let (kind, word, body): (_, _, &[u8]) = match step.action {
                Action::Put => {
                    let last = if rest.is_empty() { wire::LAST_PUT } else { 0 };
                    // SAFETY: a step's span is valid until its operation has been answered.
                    (wire::PUT, offset | last, unsafe { bytes_of(piece) })
                }
                Action::Get => (wire::GET, offset, &(step.span.len() as u64).to_le_bytes()),
                Action::Atomic(operation) => (wire::ATOMIC, offset, &wire::write_atomic(operation)),
            };
            if !self.transmit(link, peer, wire::head(kind, *region, word), body) {
                break;
            }
            moved = true;
            if kind == wire::PUT && !rest.is_empty() {
                (step.span, step.offset) = (rest, step.offset + piece.len());
            } else {
                emulation.unanswered.extend(emulation.unsent.pop_front());
            }
        }
        moved
    }
}

impl State {
    fn emulation(&mut self, peer: Peer) -> &mut Emulation {
        self.backlog(peer).emulation.get_or_insert_default()
    }

    /// `None` if the frame is not allowed.
    pub(in crate::engine) fn on_emulated(
        &mut self,
        peer: Peer,
        head: Head,
        mut body: &[u8],
    ) -> Option<()> {
        let (kind, region, word) = wire::split(head);
        if kind == wire::ANSWER {
            return self.on_answer(peer, word, body);
        }
        let mapping = self.regions.mapping(region)?;
        let offset = usize::try_from(word & !wire::LAST_PUT).ok()?;
        let answer = match kind {
            wire::PUT => {
                mapping.write(offset, body).ok()?;
                if word & wire::LAST_PUT == 0 {
                    return Some(());
                }
                Answer::Value(0)
            }
            wire::GET => {
                let span = mapping.part(offset, wire::take_len(&mut body)?).ok()?;
                Answer::Bytes(span, Arc::clone(mapping))
            }
            wire::ATOMIC => Answer::Value(mapping.apply(offset, wire::read_atomic(body)?).ok()?),
            _ => return None,
        };
        let answers = &mut self.emulation(peer).answers;
        (answers.len() < MAX_UNANSWERED).then(|| answers.push_back(answer))
    }

    fn on_answer(&mut self, peer: Peer, value: u64, body: &[u8]) -> Option<()> {
        let unanswered = &mut self.peers[peer as usize].emulation.as_mut()?.unanswered;
        let step = &mut unanswered.front_mut()?.step;
        if matches!(step.action, Action::Get) {
            let into = step.span.part(0, body.len())?;
            // SAFETY: a get's span is writable until it has been answered, and `into` is in it.
            unsafe { copy(body.as_ptr(), into.start(), body.len()) };
            step.span = cut(step.span, body.len()).1;
            if !step.span.is_empty() {
                return Some(());
            }
        }
        let operation = unanswered.pop_front()?.operation;
        self.piece_done(Owner::Operation(operation), value);
        Some(())
    }
}
