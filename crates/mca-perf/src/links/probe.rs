//! The traffic on a link: a caller sends, and a listener acknowledges each message.
//!
//! Only the caller keeps time, and only what was acknowledged counts, so no buffer can flatter a link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mca_runtime::{Buffer, Endpoint, Match, Op, Peer, TransferError};

use super::survey::Outcome;
use crate::memory::touched;

const HELLO: u64 = 1;
/// An empty one ends the test.
const DATA: u64 = 2;
const ACK: u64 = 3;

const HELLO_LEN: usize = 8;
/// Room in a packet for all headers: those of a library, of tcp over IPv6, and of tcp over IPv4.
const HEADERS: [usize; 3] = [200, 100, 80];
const WINDOW: usize = 8;
const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 1 << 20;
/// How often a listener looks for callers.
const GLANCE: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    /// How long to wait for an answer.
    pub(super) timeout: Duration,
    /// How long to keep sending, when speed is measured.
    pub(super) time: Duration,
}

impl Limits {
    /// The longest that a measurement may take.
    pub(super) fn for_speed(self) -> Duration {
        self.timeout + self.time * 3
    }
}

/// The sizes that show whether a path carries full packets.
///
/// Some fill one packet, with little to spare: a longer message may cross a virtual switch unsplit, whatever its MTU.
fn ladder(mtu: u32) -> [usize; 5] {
    let mtu = (mtu as usize).clamp(576, LARGEST / 4);
    let [loose, close, tight] = HEADERS.map(|room| mtu - room);
    [(mtu / 2).min(1000), loose, close, tight, mtu * 4]
}

/// How a call went, and the error that ended it early.
pub(super) type Ending = (Outcome, Option<TransferError>);

pub(super) struct Caller<'a> {
    endpoint: &'a mut Endpoint,
    bytes: Arc<[u8]>,
    limits: Limits,
}

impl<'a> Caller<'a> {
    pub(super) fn new(endpoint: &'a mut Endpoint, limits: Limits) -> Self {
        let bytes = touched(LARGEST).into();
        Self {
            endpoint,
            bytes,
            limits,
        }
    }

    /// The acknowledgement's completion has the peer as its cookie, and is the only one.
    fn send(&mut self, peer: Peer, tag: u64, len: usize) {
        let ack = Op::recv(Match::new(peer, ACK), Buffer::default());
        let _ = self.endpoint.submit(ack.cookie(peer.into()));
        let part = Buffer::from(self.bytes.clone())
            .slice(..len)
            .unwrap_or_else(|whole| whole);
        let request = self.endpoint.isend(peer, tag, part);
        self.endpoint.release(request);
    }

    fn next_ack(&mut self, deadline: Instant) -> Option<(Peer, Result<(), TransferError>)> {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.endpoint.wait_next(left) {
                Some(ack) => return Some((ack.cookie as Peer, ack.result.map(drop))),
                None if left.is_zero() => return None,
                None => {}
            }
        }
    }

    /// Spares the listener its timeout.
    fn hang_up(&mut self, peer: Peer) {
        let request = self.endpoint.isend(peer, DATA, Buffer::default());
        if self
            .endpoint
            .wait_timeout(request, self.limits.timeout)
            .is_none()
        {
            self.endpoint.release(request);
        }
    }

    /// Climbs the ladder with all these peers at once, given the MTU of each.
    pub(super) fn reach(mut self, mtus: &BTreeMap<Peer, u32>) -> BTreeMap<Peer, Ending> {
        let deadline = Instant::now() + self.limits.timeout;
        let (mut endings, mut climbing) = (BTreeMap::new(), BTreeMap::new());
        for (&peer, &mtu) in mtus {
            self.send(peer, HELLO, HELLO_LEN);
            endings.insert(peer, (Outcome::Silent, None));
            climbing.insert(peer, (HELLO_LEN, ladder(mtu).into_iter()));
        }
        while !climbing.is_empty()
            && let Some((peer, ack)) = self.next_ack(deadline)
        {
            let (Some(ending), Some((passed, mut rest))) =
                (endings.get_mut(&peer), climbing.remove(&peer))
            else {
                continue;
            };
            match (ack, rest.next()) {
                (Err(error), _) => ending.1 = Some(error),
                (Ok(()), Some(lost)) => {
                    ending.0 = Outcome::Chokes { passed, lost };
                    self.send(peer, DATA, lost);
                    climbing.insert(peer, (lost, rest));
                }
                (Ok(()), None) => {
                    ending.0 = Outcome::Reaches;
                    self.hang_up(peer);
                }
            }
        }
        endings
    }

    pub(super) fn speed(mut self, peer: Peer) -> Ending {
        let (time, deadline) = (self.limits.time, Instant::now() + self.limits.for_speed());
        self.send(peer, HELLO, HELLO_LEN);
        match self.next_ack(deadline) {
            Some((_, Ok(()))) => {}
            other => return (Outcome::Silent, other.and_then(|ack| ack.1.err())),
        }
        // The first stream opens the congestion window, and uses up the burst that a shaper allows.
        let mut carried = 0;
        let rate = (self.stream(peer, time / 3, deadline, &mut carried)).and_then(|first| {
            match Instant::now() < deadline {
                true => self.stream(peer, time, deadline, &mut carried),
                false => Ok(first),
            }
        });
        self.hang_up(peer);
        match rate {
            Ok(rate) => (Outcome::Carries(rate), None),
            Err(error) => (Outcome::Silent, Some(error)),
        }
    }

    /// Sends for `time`, waits until all has arrived, and gives the bytes per second.
    fn stream(
        &mut self,
        peer: Peer,
        time: Duration,
        deadline: Instant,
        carried: &mut u64,
    ) -> Result<u64, TransferError> {
        let (start, before, mut under_way) = (Instant::now(), *carried, VecDeque::new());
        loop {
            while under_way.len() < WINDOW && (*carried == before || start.elapsed() < time) {
                // Growing with what has arrived, the window drains soon on a link of any speed.
                let len = (*carried / (3 * WINDOW as u64)).clamp(SMALLEST as u64, LARGEST as u64);
                self.send(peer, DATA, len as usize);
                under_way.push_back(len);
            }
            let Some(len) = under_way.pop_front() else {
                break;
            };
            let Some((_, ack)) = self.next_ack(deadline) else {
                break;
            };
            ack?;
            *carried += len;
        }
        Ok(((*carried - before) as f64 / start.elapsed().as_secs_f64()) as u64)
    }
}

/// Answers the callers of [`Caller::reach`], whose MTUs are at most this.
pub(super) fn answer_reach(endpoint: &mut Endpoint, callers: usize, mtu: u32, limits: Limits) {
    let [.., longest] = ladder(mtu);
    answer(endpoint, callers, (1, longest), limits.timeout);
}

/// Answers [`Caller::speed`].
pub(super) fn answer_speed(endpoint: &mut Endpoint, limits: Limits) {
    answer(endpoint, 1, (WINDOW, LARGEST), limits.for_speed());
}

fn answer(endpoint: &mut Endpoint, callers: usize, (window, len): (usize, usize), limit: Duration) {
    let deadline = Instant::now() + limit;
    let (mut greeted, mut gone) = (0, BTreeSet::new());
    let expect = |endpoint: &mut Endpoint, peer: Peer, buffer: Buffer| {
        let _ = endpoint.submit(Op::recv(Match::new(peer, DATA), buffer).cookie(peer.into()));
    };
    let acknowledge = |endpoint: &mut Endpoint, peer| {
        let request = endpoint.isend(peer, ACK, Buffer::default());
        endpoint.release(request);
    };
    while gone.len() < callers
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        // An endpoint calls a peer that a receive waits for, which would hide that the peer cannot get in.
        if greeted < callers
            && let Ok(Some(hello)) = endpoint.probe(Match::any_source(HELLO))
        {
            greeted += 1;
            let _ = endpoint.recv(Match::new(hello.peer, HELLO), &mut [0u8; HELLO_LEN]);
            (0..window).for_each(|_| expect(endpoint, hello.peer, touched(len).into()));
            acknowledge(endpoint, hello.peer);
        }
        let next = match greeted < callers {
            true => endpoint.next_completion(),
            false => endpoint.wait_next(left),
        };
        match next {
            Some(done) if done.result.as_ref().is_ok_and(|status| status.len > 0) => {
                expect(endpoint, done.cookie as Peer, done.buffer);
                acknowledge(endpoint, done.cookie as Peer);
            }
            Some(done) => drop(gone.insert(done.cookie)),
            None if greeted < callers => std::thread::sleep(GLANCE),
            None => {}
        }
    }
}
