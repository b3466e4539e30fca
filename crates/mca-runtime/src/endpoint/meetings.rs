//! An endpoint's handshakes, with their requests and their clock.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use mca_core::Stopwatch;
use mca_core::job::Card;
use mca_msg::Request;
use mca_msg::engine::Engine;

use super::routes::Routes;
use crate::handshake::{Handshakes, Token};

/// A poll is a system call, which a listener that spins should seldom make.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Meetings {
    pub(super) handshakes: Handshakes,
    connects: BTreeMap<u64, Request>,
    stopwatch: Option<Stopwatch>,
    /// `None` while there is nothing to poll.
    next_poll: Option<Duration>,
}

impl Meetings {
    pub(super) fn new(handshakes: Handshakes) -> Self {
        Self {
            handshakes,
            connects: BTreeMap::new(),
            stopwatch: None,
            next_poll: None,
        }
    }

    pub(super) fn connect(&mut self, request: Request, to: Vec<SocketAddr>, token: Option<&Token>) {
        let key = self.handshakes.connect(to, token);
        self.connects.insert(key, request);
    }

    /// Has the next progress poll, and says for how long that may be put off.
    pub(super) fn arm(&mut self) -> Duration {
        self.next_poll = (!self.handshakes.is_idle()).then_some(Duration::ZERO);
        self.handshakes.sleep_limit()
    }

    #[inline]
    pub(super) fn is_due(&self, now: Duration) -> bool {
        self.next_poll.is_some_and(|due| due <= now)
    }

    pub(super) fn poll(
        &mut self,
        now: Duration,
        engine: &mut Engine,
        routes: &mut Routes,
        card: &Card,
    ) -> bool {
        for (key, _) in self
            .connects
            .extract_if(.., |_, request| !engine.is_external(*request))
        {
            self.handshakes.cancel(key);
        }
        let mut admit = |theirs: &Card| {
            let peer = routes.add(engine, card, theirs, None)?;
            engine.call(peer);
            Ok(peer)
        };
        let stopwatch = self.stopwatch.get_or_insert(Stopwatch::start(now));
        let running = stopwatch.read(now);
        let mut done = Vec::new();
        let has_worked = self.handshakes.poll(running, card, &mut admit, &mut done);
        if has_worked {
            stopwatch.begin_deadline();
        }
        for (key, result) in done {
            if let Some(request) = self.connects.remove(&key) {
                engine.finish_external(request, result);
            }
        }
        let pause = if has_worked {
            Duration::ZERO
        } else {
            POLL_INTERVAL
        };
        self.next_poll = (!self.handshakes.is_idle()).then_some(now + pause);
        has_worked
    }
}

pub(crate) fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>, String> {
    let found = address.to_socket_addrs().map(Vec::from_iter);
    found.map_err(|error| format!("cannot look up the address: {error}; give it as host:port"))
}
