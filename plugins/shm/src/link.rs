//! The link: a ring to each neighbour that is sent to, and one from each that sends.

mod arrivals;
mod budget;
mod connections;
mod delivery;
mod inlets;
mod memory;
mod outgoing;
mod removal;
mod sharing;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mca_core::link::{
    Abilities, Departure, Failures, Head, Identity, Link, LinkError, PeerIndex, PeerTable,
    RemoteMemory, Roster, Sink, Sleep,
};
use mca_core::{Log, Opening, Stopwatch, log};
use mca_sys::{SpareDescriptor, explain};
use rustix::event::epoll;
use rustix::io::Errno;

use self::connections::Owner;
use self::delivery::FromPeer;
use self::inlets::{Incoming, Inlets};
use self::memory::{Borrowed, Memory};
use self::outgoing::Outgoing;
use crate::control::{self, ControlSocket};
use crate::ring::{self, Armed, Reader};
use crate::ways::Way;

/// The whole of a link's address: the layout of rings and notes.
const LAYOUT: [u8; 1] = [8];
/// How much of one ring a poll takes before it turns to the next.
const BATCH: usize = 64 << 10;
/// After this much, a poll leaves the other rings for the next. Each counts as at least `LEAST_BATCH`.
const MAX_DRAINED: usize = 640 << 10;
const LEAST_BATCH: usize = 16 << 10;
/// Sockets are looked at once in this many polls, and after each tick.
const POLLS_PER_LOOK: u32 = 16_384;
/// The same, while some neighbour has not been heard from and may be connecting.
const POLLS_PER_LOOK_AT_FIRST: u32 = 512;
/// How soon a sleeper looks again after raising a flag that may have been missed.
const SECOND_LOOK: Duration = Duration::from_millis(1);

struct Neighbour {
    outgoing: Option<Outgoing>,
    /// The number of its ring among the inlets.
    incoming: Option<usize>,
    identity: Identity,
    /// Whether it has failed, and no more is sent.
    lost: bool,
    /// What to tell a connection that it makes from then on.
    departure: Departure,
    /// Whether it has closed a socket, which it does only once it has finished with this process.
    has_hung_up: bool,
    /// How many more polls its failure may wait for its last frames. It may still be writing.
    last_polls: usize,
    /// Whether it is cut off, and its last write has been waited for.
    is_drained: bool,
    memory: Borrowed,
    gets: sharing::Gets,
}

impl Neighbour {
    /// Whether it has neither failed nor been cut off.
    fn is_open(&self) -> bool {
        !self.lost && (self.outgoing.as_ref()).is_none_or(|to| !to.ring.gate().is_shut())
    }
}

pub(crate) struct ShmLink {
    neighbours: PeerTable<Box<Neighbour>>,
    inlets: Inlets,
    /// How many there are, both ways.
    rings: usize,
    /// What each may take.
    share: usize,
    /// Counts the drains of all rings.
    reads: u32,
    /// Whether an outgoing one may still take more.
    is_over_budget: bool,
    /// Neighbours with long gets in either direction, in the order of their turns.
    sharing: VecDeque<PeerIndex>,
    /// Polls left until the sockets are looked at.
    countdown: u32,
    /// When a look last left no socket unheard.
    all_heard: Instant,
    /// Connections that have not said hello, and since when. Oldest first.
    silent: VecDeque<(ControlSocket, Duration)>,
    /// Neighbours that were cut off in the middle of a write, and the first tick after that.
    draining: Vec<(PeerIndex, Option<Duration>)>,
    /// With the rings from endpoints that are not peers yet.
    roster: Roster<(Reader, ControlSocket)>,
    /// Whether parked connections may have ended. They are let go before more are accepted.
    may_free_parked: bool,
    /// Failures to report once the neighbour's last frames have been.
    failures: Failures,
    /// Whether the system refused a connection for now, so that the next waits for a tick.
    backing_off: bool,
    /// Whether the listener is left out of `epoll` until the next tick, for want of descriptors.
    deaf: bool,
    has_warned: bool,
    listener: control::Socket,
    spare: SpareDescriptor,
    /// The latest tick.
    now: Duration,
    epoll: OwnedFd,
    identity: Identity,
    ring_size: usize,
    memory: Memory,
    log: Log,
}

impl ShmLink {
    pub(crate) fn open(opening: &Opening<'_>) -> Result<Self, LinkError> {
        let unable = |error| {
            LinkError::new(format!(
                "cannot listen on a Unix socket: {}",
                explain(&error)
            ))
        };
        let failed = |error: Errno| unable(error.into());
        let link = Self {
            neighbours: PeerTable::default(),
            inlets: Inlets::default(),
            rings: 0,
            share: 0,
            reads: 0,
            is_over_budget: false,
            sharing: VecDeque::new(),
            countdown: 0,
            all_heard: Instant::now(),
            silent: VecDeque::new(),
            draining: Vec::new(),
            roster: Roster::default(),
            may_free_parked: false,
            failures: Failures::default(),
            backing_off: false,
            deaf: false,
            has_warned: false,
            listener: control::listen(opening.identity.id).map_err(failed)?,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?,
            spare: SpareDescriptor::new().map_err(unable)?,
            now: Duration::ZERO,
            identity: opening.identity,
            ring_size: opening.params.get("transport_shm_ring_size")?,
            memory: Memory::new(opening.params.get("transport_shm_single_copy")?),
            log: Log::component(opening.params, "transport", "shm"),
        };
        link.watch(&link.listener, Owner::Arrivals)
            .map_err(failed)?;
        log!(
            link.log,
            INFO,
            "open, with rings of {} bytes",
            link.ring_size
        );
        Ok(link)
    }

    #[inline(always)]
    fn neighbour(&mut self, peer: PeerIndex) -> Option<&mut Neighbour> {
        self.neighbours.get_mut(peer).map(Box::as_mut)
    }

    fn incoming(&self, peer: PeerIndex) -> Option<&Incoming> {
        self.inlets.all.get(self.neighbours.get(peer)?.incoming?)
    }

    fn reader(&mut self, peer: PeerIndex) -> Option<&mut Reader> {
        let number = self.neighbours.get(peer)?.incoming?;
        Some(&mut self.inlets.all.get_mut(number)?.ring)
    }

    #[cold]
    fn lose(&mut self, peer: PeerIndex, why: LinkError) {
        if let Some(neighbour) = self.neighbours.get_mut(peer).filter(|them| !them.lost) {
            neighbour.lost = true;
            neighbour.last_polls = ring::MAX_SIZE / BATCH + 2;
            // It may have died between a frame and its bell.
            neighbour
                .incoming
                .inspect(|&number| self.inlets.watch(number));
            self.failures.push(peer, why);
            self.countdown = 0;
        }
    }

    #[inline(always)]
    fn drain(&mut self, number: usize, sink: &mut dyn Sink) {
        let Some(from) = self.inlets.all.get_mut(number) else {
            return;
        };
        let peer = from.peer;
        let mut taker = FromPeer {
            sink,
            peer,
            neighbours: &mut self.neighbours,
            sharing: &mut self.sharing,
            // A lost neighbour has only so many polls left.
            may_pause: self.failures.is_empty(),
        };
        (from.is_used, self.reads) = (true, self.reads.wrapping_add(1));
        match from.ring.drain(BATCH, &mut taker) {
            Ok(false) => {}
            Ok(true) => from.control.wake(),
            Err(_) => self.lose_overlong(peer),
        }
    }

    /// Returns about how many bytes it has taken.
    #[inline(never)]
    fn drain_counted(&mut self, number: usize, sink: &mut dyn Sink) -> usize {
        let before = self.inlets.all[number].ring.passed();
        self.drain(number, sink);
        self.inlets.all[number].ring.passed().wrapping_sub(before)
    }

    #[cold]
    #[inline(never)]
    fn lose_overlong(&mut self, peer: PeerIndex) {
        self.lose(peer, LinkError::new("it wrote a frame that is too long"));
        self.neighbours[peer].last_polls = 0;
    }

    #[inline(always)]
    fn is_stirring(&self, number: usize) -> bool {
        (self.inlets.all.get(number)).is_some_and(|from| from.ring.is_stirring())
    }

    #[inline(never)]
    fn drain_others(&mut self, first: usize, sink: &mut dyn Sink) {
        let mut drained = 0;
        for at in first..self.inlets.watched.len() {
            let number = self.inlets.watched[at];
            if self.is_stirring(number) {
                if drained >= MAX_DRAINED {
                    // Those that were passed over go first next time.
                    return self.inlets.watched.rotate_left(at);
                }
                drained += self.drain_counted(number, sink).max(LEAST_BATCH);
            }
        }
    }

    /// Looks at the sockets, and reports failures.
    #[inline(never)]
    fn look(&mut self, sink: &mut dyn Sink) {
        let has_arrivals = self.hear_sockets(sink);
        self.expire_silent();
        // A neighbour may have connected, sent and died since the listener was last looked at.
        let has_backlog = (has_arrivals || !self.failures.is_empty()) && self.admit();
        let mut failures = std::mem::take(&mut self.failures);
        while let Some((peer, error)) = failures.pop() {
            let has_frames = self.incoming(peer).map(|it| it.ring.has_frame());
            let left = &mut self.neighbours[peer].last_polls;
            if has_frames.unwrap_or(has_backlog) && *left > 0 {
                *left -= 1;
                self.failures.push(peer, error);
            } else {
                sink.failed(peer, error);
            }
        }
        self.countdown = match self.inlets.all.len() {
            _ if has_backlog || self.may_free_parked || !self.failures.is_empty() => 0,
            0 => 16,
            heard if heard < self.neighbours.len() => POLLS_PER_LOOK_AT_FIRST,
            _ => POLLS_PER_LOOK,
        };
    }
}

impl Link for ShmLink {
    fn address(&self) -> Vec<u8> {
        LAYOUT.to_vec()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(crate::ways::MAX_BODY);
        abilities.copies_on_cpu = true;
        abilities.paces_gets = true;
        abilities.atomics = true;
        abilities.holds_frames = false;
        abilities.reports_death = true;
        abilities
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        if address != LAYOUT {
            let text = "its shm transport is of another version; run one release on each host";
            return Err(LinkError::new(text));
        }
        let neighbour = Neighbour {
            outgoing: None,
            incoming: None,
            identity,
            lost: false,
            departure: Departure::Closed,
            has_hung_up: false,
            last_polls: 0,
            is_drained: false,
            memory: Default::default(),
            gets: Default::default(),
        };
        self.neighbours.insert(peer, Box::new(neighbour));
        self.count_rings(0);
        match self.roster.add(identity.id, peer) {
            Some(Ok((ring, control))) => {
                self.unwatch(&control);
                self.adopt(peer, ring, control);
            }
            Some(Err(Departure::NoDescriptor)) => self.fail(peer, Errno::MFILE),
            Some(Err(_)) => self.fail(peer, Errno::CONNRESET),
            None => {}
        }
        Ok(())
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        self.cut_off(peer)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.wait_until_cut_off(peer);
        self.forget(peer);
    }

    fn is_shut_out(&self, peer: PeerIndex) -> bool {
        (self.incoming(peer)).is_some_and(|from| from.ring.gate().is_shut())
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        match (self.neighbours.get_quick(peer)).and_then(|them| them.outgoing.as_mut()) {
            Some(to) => to.send(head, body, self.reads),
            None => self.connect_and_send(peer, head[0], head[1], body),
        }
    }

    fn send_long(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        let (may_lend, reads) = (self.memory.single_copy, self.reads);
        self.connect(peer).is_some_and(|to| {
            to.note_reads(reads);
            body.len() <= to.ring.longest()
                && !(may_lend && to.ring.advice().way(body.len()) == Way::Kernel)
                && to.ring.can_spare(body.len())
                && to.send_any(head[0], head[1], body)
        })
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        match self.countdown.checked_sub(1) {
            Some(left) => self.countdown = left,
            None => self.look(sink),
        }
        self.inlets.listen();
        let watched = &self.inlets.watched;
        if let Some(first) = watched.iter().position(|&it| self.is_stirring(it)) {
            self.drain(watched[first], sink);
            if first + 1 < self.inlets.watched.len() {
                self.drain_others(first + 1, sink);
            }
        }
        if !self.sharing.is_empty() {
            self.share(sink);
        }
    }

    fn tick(&mut self, now: Duration) {
        self.now = now;
        self.inlets.trim(self.share);
        if self.is_over_budget {
            self.share_out();
        }
        self.inlets.sweep(now);
        for (_, since) in &mut self.draining {
            since.get_or_insert(now);
        }
        (self.countdown, self.backing_off) = (0, false);
        if self.deaf {
            self.deaf = self.watch(&self.listener, Owner::Arrivals).is_err();
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        let neighbours = self.neighbours.iter_mut();
        let writers = neighbours.filter_map(|(_, them)| Some(them.outgoing.as_mut()?.ring.arm()));
        self.inlets.trim(self.share);
        match writers.chain(self.inlets.arm()).min() {
            _ if !self.failures.is_empty() || self.may_free_parked || self.has_share() => Sleep::No,
            Some(Armed::Needless) => Sleep::No,
            Some(Armed::JustNow) => Sleep::AtMost(SECOND_LOOK),
            _ if self.backing_off || self.deaf || !self.draining.is_empty() => {
                Sleep::AtMost(SECOND_LOOK)
            }
            _ if !self.silent.is_empty() => Sleep::AtMost(Stopwatch::LONGEST_PAUSE),
            _ => Sleep::UntilReadable,
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        for peer in self.neighbours.numbers() {
            self.remove_peer(peer);
        }
    }
}
