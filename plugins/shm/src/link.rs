//! The link: a ring to each neighbour that is sent to, and one from each that sends.

mod connections;

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mca_core::link::{
    Abilities, Head, Identity, Link, LinkError, PeerIndex, RemoteMemory, Sink, Sleep,
};
use mca_core::{Log, Opening, log};
use rustix::event::epoll;

use crate::control::{self, ControlSocket};
use crate::memory::Memory;
use crate::ring::{self, Armed, Reader, Writer};

/// The whole of a link's address: the layout of rings and notes.
const LAYOUT: [u8; 1] = [1];
/// How much of one ring a poll takes before it turns to the next.
const BATCH: usize = 16 << 10;
/// Sockets are looked at once in this many polls, and after each tick.
const POLLS_PER_LOOK: u32 = 16_384;
/// The same, while some neighbour has not been heard from and may be connecting.
const POLLS_PER_LOOK_AT_FIRST: u32 = 512;
/// How soon a sleeper looks again after raising a flag that may have been missed.
const SECOND_LOOK: Duration = Duration::from_millis(1);

pub(crate) struct Outgoing {
    pub(crate) ring: Writer,
    pub(crate) control: ControlSocket,
}

impl Outgoing {
    #[inline(always)]
    fn send(&mut self, head: Head, body: &[u8]) -> bool {
        let pushed = self.ring.push(head, body);
        if self.ring.must_wake() {
            self.control.wake();
        }
        pushed
    }

    #[inline(never)]
    fn send_any(&mut self, first: u64, second: u64, body: &[u8]) -> bool {
        self.send([first, second], body)
    }
}

pub(crate) struct Incoming {
    pub(crate) peer: PeerIndex,
    pub(crate) ring: Reader,
    pub(crate) control: ControlSocket,
}

pub(crate) struct Neighbour {
    pub(crate) outgoing: Option<Outgoing>,
    identity: Identity,
    /// Whether it has failed, and no more is sent.
    pub(crate) lost: bool,
    pub(crate) memory: crate::memory::Borrowed,
}

pub(crate) struct ShmLink {
    pub(crate) neighbours: Vec<Option<Box<Neighbour>>>,
    pub(crate) incoming: Vec<Incoming>,
    /// Polls left until the sockets are looked at.
    countdown: u32,
    by_id: HashMap<u64, PeerIndex>,
    /// Connections that have not said hello, oldest first.
    silent: VecDeque<ControlSocket>,
    /// Rings from endpoints that are not peers yet.
    parked: HashMap<u64, (Reader, ControlSocket)>,
    /// Failures to report once the neighbour's last frames have been.
    failures: Vec<(PeerIndex, LinkError)>,
    /// Whether the system refused a connection for now, so that the next waits for a tick.
    backing_off: bool,
    /// Whether the listener is left out of `epoll` until the next tick, for want of descriptors.
    deaf: bool,
    has_warned: bool,
    listener: OwnedFd,
    epoll: OwnedFd,
    identity: Identity,
    ring_size: usize,
    pub(crate) memory: Memory,
    pub(crate) log: Log,
}

impl ShmLink {
    pub(crate) fn open(opening: &Opening<'_>) -> Result<Self, LinkError> {
        let failed = |error| LinkError::new(format!("cannot listen on a Unix socket: {error}"));
        let link = Self {
            neighbours: Vec::new(),
            incoming: Vec::new(),
            countdown: 0,
            by_id: HashMap::new(),
            silent: VecDeque::new(),
            parked: HashMap::new(),
            failures: Vec::new(),
            backing_off: false,
            deaf: false,
            has_warned: false,
            listener: control::listen(opening.identity.id).map_err(failed)?,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?,
            identity: opening.identity,
            ring_size: opening.params.get("transport_shm_ring_size")?,
            memory: Memory::new(opening.params.get("transport_shm_single_copy")?),
            log: Log::component(opening.params, "transport", "shm"),
        };
        link.watch(&link.listener, connections::ARRIVALS)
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
    pub(crate) fn neighbour(&mut self, peer: PeerIndex) -> Option<&mut Neighbour> {
        self.neighbours.get_mut(peer as usize)?.as_deref_mut()
    }

    #[cold]
    pub(crate) fn lose(&mut self, peer: PeerIndex, why: String) {
        if let Some(neighbour) = self.neighbour(peer).filter(|neighbour| !neighbour.lost) {
            neighbour.lost = true;
            self.failures.push((peer, LinkError::new(why)));
            self.countdown = 0;
        }
    }

    #[inline(always)]
    fn drain(&mut self, at: usize, most: usize, sink: &mut dyn Sink) {
        let Incoming {
            peer,
            ring,
            control,
        } = &mut self.incoming[at];
        let peer = *peer;
        match ring.drain(most, |head, body| sink.frame(peer, head, body)) {
            Ok(false) => {}
            Ok(true) => control.wake(),
            Err(_) => self.lose(peer, "it wrote a frame that is too long".into()),
        }
    }

    #[inline(always)]
    fn drain_from(&mut self, first: usize, sink: &mut dyn Sink) {
        for at in first..self.incoming.len() {
            if at == first || self.incoming[at].ring.next_len().is_some() {
                self.drain(at, BATCH, sink);
            }
        }
    }

    /// Looks at the sockets, and reports failures.
    #[inline(never)]
    fn look(&mut self, sink: &mut dyn Sink) {
        self.hear_sockets();
        if !self.failures.is_empty() {
            // A neighbour may have connected, sent and died since the listener was last looked at.
            self.admit();
        }
        while let Some((peer, error)) = self.failures.pop() {
            if let Some(at) = self.incoming.iter().position(|from| from.peer == peer) {
                self.drain(at, ring::MAX_SIZE, sink);
            }
            sink.failed(peer, error);
        }
        self.countdown = match self.incoming.len() {
            0 => 16,
            heard if heard < self.by_id.len() => POLLS_PER_LOOK_AT_FIRST,
            _ => POLLS_PER_LOOK,
        };
    }
}

impl Link for ShmLink {
    fn address(&self) -> Vec<u8> {
        LAYOUT.to_vec()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(ring::MAX_BODY);
        abilities.copies_on_cpu = true;
        abilities.atomics = true;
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
        let slots = self.neighbours.len().max(peer as usize + 1);
        self.neighbours.resize_with(slots, || None);
        self.neighbours[peer as usize] = Some(Box::new(Neighbour {
            outgoing: None,
            identity,
            lost: false,
            memory: Default::default(),
        }));
        self.by_id.insert(identity.id, peer);
        if let Some((ring, control)) = self.parked.remove(&identity.id) {
            self.adopt(peer, ring, control);
        }
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        if let Some(at) = self.incoming.iter().position(|from| from.peer == peer) {
            let from = self.incoming.swap_remove(at);
            from.ring.gate().shut();
            self.unwatch(&from.control);
        }
        if let Some(neighbour) = self
            .neighbours
            .get_mut(peer as usize)
            .and_then(Option::take)
        {
            self.by_id.remove(&neighbour.identity.id);
            if let Some(to) = neighbour.outgoing {
                to.ring.gate().shut();
                self.unwatch(&to.control);
            }
        }
        self.failures.retain(|failure| failure.0 != peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        match self.neighbour(peer).and_then(|them| them.outgoing.as_mut()) {
            // The same call twice, so that the compiler can strip this one of its rare branches.
            Some(to) if to.ring.is_quick(body) => to.send(head, body),
            Some(to) => to.send_any(head[0], head[1], body),
            None => self.connect_and_send(peer, head, body),
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        match self.countdown.checked_sub(1) {
            Some(left) => self.countdown = left,
            None => self.look(sink),
        }
        let has_frame = |from: &Incoming| from.ring.next_len().is_some();
        if let Some(first) = self.incoming.iter().position(has_frame) {
            self.drain_from(first, sink);
        }
    }

    fn tick(&mut self, _now: Duration) {
        (self.countdown, self.backing_off) = (0, false);
        if self.deaf {
            self.deaf = self.watch(&self.listener, connections::ARRIVALS).is_err();
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        let neighbours = self.neighbours.iter_mut().flatten();
        let writers = neighbours.filter_map(|them| Some(them.outgoing.as_mut()?.ring.arm()));
        let readers = self.incoming.iter().map(|from| from.ring.arm());
        match readers.chain(writers).min() {
            _ if !self.failures.is_empty() => Sleep::No,
            Some(Armed::Needless) => Sleep::No,
            Some(Armed::JustNow) => Sleep::AtMost(SECOND_LOOK),
            _ if self.backing_off || self.deaf => Sleep::AtMost(SECOND_LOOK),
            _ => Sleep::UntilReadable,
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        (0..self.neighbours.len()).for_each(|peer| self.remove_peer(peer as PeerIndex));
    }
}
