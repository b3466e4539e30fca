//! The connection that is kept to learn of a peer's death, beside links that cannot report one.

use std::time::Duration;

use mca_core::link::Identity;

/// How often in a row it is dialled again at once. A peer that has dropped us hangs up on each call.
const REDIALS: u32 = 3;
/// Later calls are a second further apart each time, up to this.
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dial {
    /// There is no connection, and none is wanted.
    None,
    /// The link has yet to let go of one that has failed.
    Renewing,
    Owed,
    Made,
}

pub(crate) struct Watch {
    pub(crate) link: usize,
    pub(crate) dial: Dial,
    /// What renews it. One that shares a lane's link is renewed with the lane.
    pub(crate) identity: Identity,
    pub(crate) address: Box<[u8]>,
    pub(crate) cuts: u64,
    /// How often it has been dialled again since the peer was last heard on it.
    redials: u32,
    rests_until: Duration,
    /// Whether it may miss a death, so that the peer must answer pings.
    pub(crate) is_down: bool,
}

impl Watch {
    pub(crate) fn new(link: usize, identity: Identity, address: &[u8]) -> Self {
        Self {
            link,
            dial: Dial::None,
            identity,
            address: address.into(),
            cuts: 0,
            redials: 0,
            rests_until: Duration::ZERO,
            is_down: false,
        }
    }

    /// Notes that the peer has been heard by it, or that its lane works again.
    pub(crate) fn restore(&mut self) {
        (self.redials, self.is_down) = (0, false);
        if self.dial == Dial::None {
            self.dial = Dial::Owed;
        }
    }

    /// Notes that its connection has ended, and says whether another is to follow.
    pub(crate) fn end(&mut self) -> bool {
        self.dial = Dial::None;
        self.redials < REDIALS
    }

    /// Notes that its lane has been given a new salt.
    pub(crate) fn renew(&mut self) {
        if self.dial == Dial::Renewing || self.end() {
            self.redial();
        }
    }

    pub(crate) fn redial(&mut self) {
        (self.dial, self.redials) = (Dial::Owed, self.redials + 1);
    }

    /// Whether it was given up, and has rested for long enough to be tried again.
    pub(crate) fn take_turn(&mut self, now: Duration) -> bool {
        let is_spent = self.dial == Dial::None && self.redials >= REDIALS;
        let is_due = is_spent && now >= self.rests_until;
        if is_due {
            self.rests_until = now + Duration::from_secs(self.redials.into()).min(LONGEST_REST);
        }
        is_due
    }

    /// Whether the call is such a late one. Its refusal is no news of the peer, which outlived the last.
    pub(crate) fn is_long_shot(&self) -> bool {
        self.is_down && self.redials > REDIALS
    }

    /// Notes that the peer's host has taken the call, and says whether the watch was down until now.
    pub(crate) fn on_accepted(&mut self) -> bool {
        if self.is_long_shot() {
            self.redials = 1;
        }
        std::mem::take(&mut self.is_down)
    }

    /// Whether a new connection is under way, or waits for the peer to poll.
    pub(crate) fn is_redialled(&self) -> bool {
        self.dial == Dial::Made && self.redials > 0
    }
}
