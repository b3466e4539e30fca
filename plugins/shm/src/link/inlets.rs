//! The rings from neighbours, of which a poll looks only at those that have lately been used.
//!
//! The others ring a [bell](crate::bell). Their writers check for that with no fence, so a ring is
//! watched for one more sweep after it has been asked to.

use std::time::Duration;

use mca_core::link::PeerIndex;
use slab::Slab;

use crate::bell::{BITS, OwnBell};
use crate::control::ControlSocket;
use crate::ring::{Armed, Reader};

/// Looking at this many costs less than a bell saves.
const ALWAYS_WATCHED: usize = 4;
/// Far longer than a store takes to be seen.
const SWEEP_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Incoming {
    pub(super) peer: PeerIndex,
    pub(super) ring: Reader,
    pub(super) control: ControlSocket,
    /// Whether it has had a frame since the last sweep.
    pub(super) is_used: bool,
    is_watched: bool,
    /// The share that its writer was last woken to shrink it to.
    pub(super) told: usize,
}

impl Incoming {
    /// Has its writer shrink it, if it is past its share.
    pub(super) fn trim(&mut self, share: usize) {
        if self.ring.exceeds(share) && std::mem::replace(&mut self.told, share) != share {
            self.control.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct Inlets {
    pub(super) all: Slab<Incoming>,
    /// In the order of their turns.
    pub(super) watched: Vec<usize>,
    bell: Option<OwnBell>,
    next_sweep: Duration,
}

impl Inlets {
    /// Returns its number.
    pub(super) fn add(&mut self, peer: PeerIndex, ring: Reader, control: ControlSocket) -> usize {
        let number = self.all.insert(Incoming {
            peer,
            ring,
            control,
            is_used: true,
            is_watched: true,
            told: 0,
        });
        self.watched.push(number);
        number
    }

    pub(super) fn remove(&mut self, number: usize) -> Incoming {
        self.watched.retain(|&other| other != number);
        self.all.remove(number)
    }

    pub(super) fn watch(&mut self, number: usize) {
        let from = &mut self.all[number];
        from.is_used = true;
        if !std::mem::replace(&mut from.is_watched, true) {
            self.watched.push(number);
        }
    }

    /// Watches it if its writer has called, or it has a frame all the same.
    pub(super) fn check(&mut self, number: usize) {
        let is_due = |it: &Incoming| !it.ring.summons().stands() || it.ring.is_stirring();
        if self
            .all
            .get(number)
            .is_some_and(|it| !it.is_watched && is_due(it))
        {
            self.watch(number);
        }
    }

    #[inline(always)]
    pub(super) fn listen(&mut self) {
        if self.bell.as_ref().is_some_and(|own| own.bell.has_rung()) {
            self.answer_bell();
        }
    }

    #[inline(never)]
    fn answer_bell(&mut self) {
        let mut bits = self.bell.as_ref().map_or(0, |own| own.bell.take());
        while bits != 0 {
            let first = bits.trailing_zeros() as usize;
            (first..self.all.capacity())
                .step_by(BITS)
                .for_each(|number| self.check(number));
            bits &= bits - 1;
        }
    }

    /// Asks each writer for a wake-up.
    pub(super) fn arm(&mut self) -> Option<Armed> {
        let arm = |(number, from): (usize, &mut Incoming)| {
            let armed = from.ring.arm();
            // Its writer may have been stopped between a frame and the bell.
            if armed == Armed::Needless && !std::mem::replace(&mut from.is_watched, true) {
                self.watched.push(number);
            }
            armed
        };
        self.all.iter_mut().map(arm).min()
    }

    pub(super) fn trim(&mut self, share: usize) {
        (self.watched.iter()).for_each(|&number| self.all[number].trim(share));
    }

    pub(super) fn sweep(&mut self, now: Duration) {
        if self.watched.len() <= ALWAYS_WATCHED || now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_INTERVAL;
        self.bell = self.bell.take().or_else(|| OwnBell::new().ok());
        let Some(bell) = &self.bell else {
            return;
        };
        self.watched.retain(|&number| {
            let from = &mut self.all[number];
            if !(std::mem::take(&mut from.is_used) || from.ring.is_stirring()) {
                from.is_watched = !from.ring.summons().stands();
                from.ring.summons().issue(bell, number);
            }
            from.is_watched
        });
    }
}
