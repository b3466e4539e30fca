//! Messages whose every byte is checked, and which go on when a peer fails.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::ops::Range;

use mca_runtime::{Endpoint, Match, RemoteRegion, Request, TransferError};
use mca_system::{Failure, Outcome, pattern, verify};

/// How many sends, and how many receives, churn keeps under way with each peer.
const DEPTH: usize = 4;
const LONGEST: usize = 600_000;
/// The tag of churn's last message to a peer.
const LAST: u64 = u64::MAX;

pub(crate) fn failure(error: TransferError) -> Failure {
    let text = error.to_string();
    let TransferError::PeerFailed { peer, cause, .. } = error else {
        panic!("not the failure of a peer: {text}");
    };
    let cause = format!("{cause:?}");
    Failure { peer, cause, text }
}

#[derive(Default)]
struct Tally {
    received: u64,
    failures: BTreeMap<u32, Failure>,
}

impl Tally {
    /// Waits for a request with `peer`, which must hand back its buffer of `len` bytes.
    fn settle(
        &mut self,
        endpoint: &mut Endpoint,
        peer: u32,
        request: Request,
        len: usize,
    ) -> Option<(u64, Vec<u8>)> {
        let done = endpoint.wait(request);
        let mut bytes = done.buffer.into_vec();
        assert_eq!(bytes.len(), len, "the buffer that came back");
        match done.result {
            Ok(status) => {
                assert_eq!(status.peer, peer);
                bytes.truncate(status.len);
                Some((status.tag, bytes))
            }
            Err(TransferError::Cancelled) => None,
            Err(error) => {
                let failure = failure(error);
                assert_eq!(failure.peer, peer, "{}", failure.text);
                self.failures.entry(peer).or_insert(failure);
                None
            }
        }
    }

    fn outcome(self) -> Outcome {
        Outcome {
            received: self.received,
            failures: self.failures.into_values().collect(),
        }
    }
}

pub(crate) fn exchange(
    endpoint: &mut Endpoint,
    to: &[u32],
    from: &[u32],
    lens: &[usize],
    rounds: u64,
) -> Outcome {
    let mut tally = Tally::default();
    for round in 0..rounds {
        let (mut receives, mut sends) = (Vec::new(), Vec::new());
        for (tag, &len) in (round * lens.len() as u64..).zip(lens) {
            for &peer in from {
                let request = endpoint.irecv(Match::new(peer, 0).mask(0), vec![0; len]);
                receives.push((peer, request, tag, len));
            }
            for &peer in to {
                sends.push((peer, endpoint.isend(peer, tag, pattern(tag, len)), len));
            }
        }
        for (peer, request, expected, len) in receives {
            if let Some((tag, bytes)) = tally.settle(endpoint, peer, request, len) {
                assert_eq!((tag, bytes.len()), (expected, len));
                verify(tag, &bytes);
                tally.received += 1;
            }
        }
        for (peer, request, len) in sends {
            tally.settle(endpoint, peer, request, len);
        }
    }
    tally.outcome()
}

/// Churn with one peer.
#[derive(Default)]
struct Stream {
    sends: VecDeque<(Request, usize)>,
    receives: VecDeque<Request>,
    sent: u64,
    received: u64,
    said_last: bool,
    heard_last: bool,
}

fn churn_len(seed: u64, serial: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed << 32 ^ serial);
    let longest = [100, 100, 5_000, 70_000, LONGEST][random.usize(..5)];
    random.usize(..=longest)
}

pub(crate) fn churn(endpoint: &mut Endpoint, peers: &[u32], seed: u64, rounds: u64) -> Outcome {
    let mut tally = Tally::default();
    let mut streams: BTreeMap<u32, Stream> =
        peers.iter().map(|&p| (p, Stream::default())).collect();
    for _ in 0..rounds {
        for (&peer, stream) in &mut streams {
            stream.fill(endpoint, peer, seed, !tally.failures.is_empty());
        }
        for (&peer, stream) in &mut streams {
            stream.drain(endpoint, peer, seed, &mut tally);
        }
        streams.retain(|_, stream| !stream.is_over());
        if streams.is_empty() {
            break;
        }
    }
    tally.outcome()
}

impl Stream {
    fn fill(&mut self, endpoint: &mut Endpoint, peer: u32, seed: u64, ending: bool) {
        while !self.heard_last && self.receives.len() < DEPTH {
            let request = endpoint.irecv(Match::new(peer, 0).mask(0), vec![0; LONGEST]);
            self.receives.push_back(request);
        }
        while !self.said_last && self.sends.len() < DEPTH {
            self.said_last = ending;
            let (tag, len) = match ending {
                true => (LAST, 0),
                false => (self.sent, churn_len(seed, self.sent)),
            };
            let request = endpoint.isend(peer, tag, pattern(tag, len));
            self.sends.push_back((request, len));
            self.sent += 1;
        }
    }

    /// Finishes the oldest receive and the oldest send.
    fn drain(&mut self, endpoint: &mut Endpoint, peer: u32, seed: u64, tally: &mut Tally) {
        if let Some(request) = self.receives.pop_front() {
            match tally.settle(endpoint, peer, request, LONGEST) {
                // After a gap, what still comes must be right, but need not be next.
                Some((tag, bytes)) if tag != LAST => {
                    assert!(
                        tag == self.received || self.heard_last,
                        "{tag} is out of order"
                    );
                    assert_eq!(bytes.len(), churn_len(seed, tag));
                    verify(tag, &bytes);
                    self.received += 1;
                    tally.received += 1;
                }
                _ => {
                    self.heard_last = true;
                    for &request in &self.receives {
                        endpoint.cancel(request);
                    }
                }
            }
        }
        if let Some((request, len)) = self.sends.pop_front() {
            tally.settle(endpoint, peer, request, len);
        }
    }

    fn is_over(&self) -> bool {
        self.said_last && self.heard_last && self.sends.is_empty() && self.receives.is_empty()
    }
}

/// The first word of `part` is a counter, and the rest is for data.
pub(crate) fn hammer(
    endpoint: &mut Endpoint,
    remote: RemoteRegion,
    part: Range<usize>,
) -> Result<Infallible, TransferError> {
    let (counter, data) = (part.start, part.start + 8);
    let mut round = 0;
    loop {
        round += 1;
        let len = churn_len(counter as u64, round).min(part.end - data);
        let put = endpoint.iput_signal(remote, data, pattern(round, len), counter);
        let mut done = endpoint.wait(put);
        assert_eq!(done.buffer.len(), len, "the buffer that came back");
        done.result?;
        done.buffer.bytes_mut().fill(0);
        endpoint.get(remote, data, done.buffer.bytes_mut())?;
        verify(round, done.buffer.bytes());
        assert_eq!(endpoint.fetch_add(remote, counter, 0)?, round);
    }
}

/// Receives messages of zeros whose tags count up, some at a time.
pub(crate) fn drain(endpoint: &mut Endpoint, len: usize, count: u64) -> Result<(), TransferError> {
    let (zeros, depth) = (vec![0; len], ((16 << 20) / len.max(8_192)).max(2));
    let mut receives: VecDeque<Request> = (0..count.min(depth as u64))
        .map(|_| endpoint.irecv(Match::any(), vec![0xEE; len]))
        .collect();
    for tag in 0..count {
        let mut done = endpoint.wait(receives.pop_front().unwrap());
        assert_eq!(done.result?.tag, tag);
        assert!(done.buffer.bytes() == zeros, "message {tag} is wrong");
        if tag + (depth as u64) < count {
            done.buffer.bytes_mut().fill(0xEE);
            receives.push_back(endpoint.irecv(Match::any(), done.buffer));
        }
    }
    Ok(())
}
