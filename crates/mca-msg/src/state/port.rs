//! What the state knows of a link.

use std::time::Duration;

use super::bounces::Bounces;
use crate::config::PortCheck;

/// For how long an answer of the system's is taken to hold.
const FRESH: Duration = Duration::from_millis(200);

pub(crate) struct Port {
    /// Its transport and NIC, and the NIC alone.
    pub(crate) name: String,
    pub(crate) nic: String,
    pub(crate) reports_death: bool,
    /// Whether a first failure on it has been held against the pairs that have yet to talk.
    pub(crate) was_judged: bool,
    pub(crate) check: PortCheck,
    pub(crate) checked: Option<(Duration, bool)>,
    pub(crate) bounces: Bounces,
}

impl Port {
    pub(crate) fn is_down(&mut self, now: Duration) -> bool {
        self.checked.take_if(|(at, _)| now >= *at + FRESH);
        self.checked.get_or_insert_with(|| (now, (self.check)())).1
    }
}
