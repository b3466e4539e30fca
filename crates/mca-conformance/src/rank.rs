//! One participant in a case, and the side channel through which participants keep in step.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::panic::{Location, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use mca_runtime::{Card, Context, Endpoint, Match, Peer, Request, TransferError};

use crate::Suite;
use crate::pattern::{pattern, verify};

const PAUSE: Duration = Duration::from_micros(200);

/// What the ranks of one case share.
pub(crate) struct Stage {
    transport: String,
    light: bool,
    nics: Arc<Mutex<BTreeSet<String>>>,
    context: Arc<Context>,
    size: u32,
    cards: Vec<OnceLock<Vec<u8>>>,
    last_calls: Vec<Mutex<Option<&'static Location<'static>>>>,
    arrivals: AtomicU32,
    abandoned: AtomicBool,
}

impl Stage {
    pub(crate) fn new(suite: &Suite, context: Arc<Context>, size: u32) -> Self {
        Self {
            transport: suite.transport.clone(),
            light: suite.light,
            nics: Arc::clone(&suite.nics),
            context,
            size,
            cards: (0..size).map(|_| OnceLock::new()).collect(),
            last_calls: (0..size).map(|_| Mutex::default()).collect(),
            arrivals: AtomicU32::new(0),
            abandoned: AtomicBool::new(false),
        }
    }

    /// The rank, and the line of the case that last used its endpoint.
    pub(crate) fn whereabouts(&self, index: u32) -> String {
        match *self.last_calls[index as usize].lock().unwrap() {
            Some(line) => format!("rank {index} at {}:{}", line.file(), line.line()),
            None => format!("rank {index} while opening"),
        }
    }

    /// Releases the ranks that wait for one that has failed.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

/// An endpoint with its place in the case. Unless the case says otherwise, peers are ranks.
pub(crate) struct Rank {
    pub(crate) index: u32,
    endpoint: Option<Endpoint>,
    stage: Arc<Stage>,
    meetings: u32,
}

impl Rank {
    pub(crate) fn start(index: u32, stage: Arc<Stage>, among_strangers: bool) -> Self {
        let opened = stage.context.open();
        let endpoint = opened.unwrap_or_else(|error| panic!("{error}"));
        stage.cards[index as usize].get_or_init(|| endpoint.card().to_bytes());
        let mut rank = Self {
            index,
            endpoint: Some(endpoint),
            stage,
            meetings: 0,
        };
        rank.meet_idle();
        if !among_strangers {
            let cards: Vec<Card> = (0..rank.size()).map(|i| rank.card_of(i)).collect();
            rank.add_job(&cards).unwrap_or_else(|e| panic!("{e}"));
            rank.others().for_each(|peer| rank.check_lanes(peer));
            // A link may connect as it adds a peer, which must then still be there.
            rank.meet_idle();
        }
        rank
    }

    /// Serves the others until they are done, then closes.
    pub(crate) fn finish(&mut self) {
        self.meet();
        if let Some(endpoint) = self.endpoint.take() {
            endpoint.close().unwrap();
        }
    }

    pub(crate) fn size(&self) -> u32 {
        self.stage.size
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = Peer> + use<> {
        let index = self.index;
        (0..self.size()).filter(move |&other| other != index)
    }

    /// The other rank of two.
    pub(crate) fn partner(&self) -> Peer {
        self.index ^ 1
    }

    pub(crate) fn is_light(&self) -> bool {
        self.stage.light
    }

    /// A count of repetitions, cut down in light mode.
    pub(crate) fn scaled(&self, count: u64) -> u64 {
        count.div_ceil(if self.is_light() { 25 } else { 1 })
    }

    /// A length that goes by rendezvous on any reasonable link, and fills no piece exactly.
    pub(crate) fn large(&self) -> usize {
        4_099 + if self.is_light() { 1 << 14 } else { 1 << 20 }
    }

    pub(crate) fn peer_timeout(&self) -> Duration {
        self.stage
            .context
            .params()
            .get("transport_peer_timeout")
            .unwrap()
    }

    fn card_of(&self, index: u32) -> Card {
        Card::from_bytes(self.stage.cards[index as usize].get().unwrap()).unwrap()
    }

    /// Adds another rank from its card.
    #[track_caller]
    pub(crate) fn befriend(&mut self, index: u32) -> Peer {
        let card = self.card_of(index);
        let peer = self.add_peer(&card).unwrap_or_else(|e| panic!("{e}"));
        self.check_lanes(peer);
        peer
    }

    fn check_lanes(&self, peer: Peer) {
        let lanes = self.lanes(peer);
        assert!(
            !lanes.is_empty()
                && lanes
                    .iter()
                    .all(|lane| lane.transport == self.stage.transport),
            "peer {peer} is not reached by the transport under test: {lanes:?}"
        );
        let nics = lanes.into_iter().map(|lane| lane.nic);
        self.stage.nics.lock().unwrap().extend(nics);
    }

    /// Takes the endpoint away, to close or drop it.
    #[track_caller]
    pub(crate) fn leave(&mut self) -> Endpoint {
        self.note_call();
        self.endpoint.take().unwrap()
    }

    /// Ends the endpoint as a crash does, with no goodbye.
    #[track_caller]
    pub(crate) fn vanish(&mut self) {
        self.leave().abort();
    }

    /// Waits, making progress, until every rank has come here.
    #[track_caller]
    pub(crate) fn meet(&mut self) {
        self.barrier(true);
    }

    /// As [`Self::meet`], but leaves the endpoint alone.
    #[track_caller]
    pub(crate) fn meet_idle(&mut self) {
        self.barrier(false);
    }

    #[track_caller]
    fn barrier(&mut self, progress: bool) {
        self.note_call();
        self.meetings += 1;
        self.stage.arrivals.fetch_add(1, Ordering::SeqCst);
        while self.stage.arrivals.load(Ordering::SeqCst) < self.meetings * self.size() {
            if let Some(endpoint) = self.endpoint.as_mut().filter(|_| progress) {
                endpoint.progress();
            }
            self.pause();
        }
    }

    fn pause(&self) {
        if self.stage.abandoned.load(Ordering::Relaxed) {
            resume_unwind(Box::new("another rank failed"));
        }
        thread::sleep(PAUSE);
    }

    /// Makes progress until `ready` gives a value.
    #[track_caller]
    pub(crate) fn until<T>(&mut self, mut ready: impl FnMut(&mut Endpoint) -> Option<T>) -> T {
        loop {
            self.progress();
            if let Some(value) = ready(self) {
                return value;
            }
            self.pause();
        }
    }

    /// Makes progress for long enough that whatever can happen has most likely happened.
    #[track_caller]
    pub(crate) fn linger(&mut self) {
        let end = Instant::now() + Duration::from_millis(if self.is_light() { 300 } else { 30 });
        self.until(|_| (Instant::now() >= end).then_some(()));
    }

    /// Sends the pattern named by `tag`.
    #[track_caller]
    pub(crate) fn give(&mut self, peer: Peer, tag: u64, len: usize) {
        self.send(peer, tag, &pattern(tag, len)).unwrap();
    }

    /// Receives what [`Self::give`] sent, into a buffer that must not change beyond the message.
    #[track_caller]
    pub(crate) fn take(&mut self, peer: Peer, tag: u64, len: usize) {
        let mut buffer = vec![0xEE; len + 8];
        let status = self.recv(Match::new(peer, tag), &mut buffer).unwrap();
        assert_eq!((status.peer, status.tag, status.len), (peer, tag, len));
        verify(tag, &buffer[..len]);
        assert_eq!(buffer[len..], [0xEE; 8], "written past {len} bytes");
    }

    /// Starts to send the pattern named by `tag`.
    #[track_caller]
    pub(crate) fn offer(&mut self, peer: Peer, tag: u64, len: usize) -> Request {
        self.isend(peer, tag, pattern(tag, len))
    }

    /// Posts a receive of up to `len` bytes.
    #[track_caller]
    pub(crate) fn post(&mut self, wanted: Match, len: usize) -> Request {
        self.irecv(wanted, vec![0; len])
    }

    /// Waits for a receive, which must have got this message.
    #[track_caller]
    pub(crate) fn collect(&mut self, request: Request, peer: Peer, tag: u64, len: usize) {
        let done = self.wait(request);
        let status = done.result.unwrap();
        assert_eq!((status.peer, status.tag, status.len), (peer, tag, len));
        verify(tag, &done.buffer.bytes()[..len]);
    }

    /// Waits for requests that must succeed.
    #[track_caller]
    pub(crate) fn complete(&mut self, requests: impl IntoIterator<Item = Request>) {
        for request in requests {
            self.wait(request).result.unwrap();
        }
    }

    /// Waits for a request that must fail and hand back its buffer of `len` bytes.
    #[track_caller]
    pub(crate) fn error_of(&mut self, request: Request, len: usize) -> TransferError {
        let done = self.wait(request);
        assert_eq!(done.buffer.bytes().len(), len, "the buffer that came back");
        done.result.unwrap_err()
    }

    /// Shows that messages still flow both ways, short and long.
    #[track_caller]
    pub(crate) fn converse(&mut self, peer: Peer) {
        for len in [8, self.large()] {
            let send = self.offer(peer, 0xC0FFEE, len);
            self.take(peer, 0xC0FFEE, len);
            self.complete([send]);
        }
    }

    #[track_caller]
    fn note_call(&self) {
        *self.stage.last_calls[self.index as usize].lock().unwrap() = Some(Location::caller());
    }
}

impl Deref for Rank {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        self.endpoint.as_ref().unwrap()
    }
}

impl DerefMut for Rank {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.note_call();
        self.endpoint.as_mut().unwrap()
    }
}
