//! One node's link on one lane. It uses lent spans as late as its contract allows.

#![allow(unsafe_code)]

use std::time::Duration;

use mca_core::gpu::GpuContext;
use mca_core::link::{
    Abilities, Access, Atomic, Head, Identity, Imported, LOOPBACK, Link, LinkError, Outcome,
    PeerIndex, Registered, RemoteMemory, Sink, Sleep, Span, Target,
};

use mca_msg::wire;

use crate::gpu::is_on_gpu;
use crate::net::{Body, Deed, Frame, NEVER, Net, Shared};
use crate::plan::{Kind, Memory};

pub(crate) struct SimulatedLink {
    net: Shared,
    node: usize,
    lane: usize,
    kind: Kind,
    polls: usize,
}

/// How many peers a poll looks at beside its partners. Looking at all would make a large cluster slow.
const LOOKED_AT: usize = 32;

impl SimulatedLink {
    pub(crate) fn new(net: Shared, node: usize, lane: usize) -> Self {
        let kind = net.lock().kinds[lane];
        Self {
            net,
            node,
            lane,
            kind,
            polls: 0,
        }
    }

    /// The node that has this number.
    fn node_of(&self, peer: PeerIndex) -> usize {
        assert!(peer != LOOPBACK || self.kind.abilities.card_atomics);
        if peer == LOOPBACK {
            self.node
        } else {
            peer as usize
        }
    }

    fn push(&mut self, peer: PeerIndex, mut head: Head, mut body: Body) -> bool {
        let (net, peer) = (&mut *self.net.lock(), peer as usize);
        net.partners[self.node].insert(peer);
        net.partners[peer].insert(self.node);
        let end = &mut net.ends[self.lane][self.node][peer];
        assert!(
            end.drained.is_none(),
            "sent to a peer that is being removed"
        );
        if end.frames.len() >= self.kind.room {
            end.was_refused = true;
            return false;
        }
        let (salt, is_out, is_removed) = (end.salt(), end.is_out, end.removed);
        let is_early = salt != 0 && !net.ends[self.lane][peer][self.node].salts.contains(&salt);
        assert!(
            !is_early || self.kind.abilities.reports_death || net.liar.is_some(),
            "sent before the peer had renewed"
        );
        net.frames_sent[self.lane] += 1;
        if is_removed || !is_out && net.ends[self.lane][peer][self.node].has_ended(salt) {
            return true;
        }
        net.pace = Duration::ZERO;
        let mut due = net.later(self.lane, self.node, peer);
        let held = self.kind.abilities.holds_frames;
        if let Some(rate) = self.kind.rate.filter(|_| due != NEVER) {
            let len = match &body {
                Body::Copied(bytes) => bytes.len(),
                Body::Lent { from, .. } => from.len(),
            };
            let end = &mut net.ends[self.lane][self.node][peer];
            due = due.max(end.busy_until) + Duration::from_secs_f64(len as f64 / rate as f64);
            end.busy_until = due;
        }
        if let Some((liar, odds)) = net.liar {
            net.seen.extend([wire::split(head).1, head[1]]);
            while liar == self.node && net.random.u8(..) < odds {
                if let (Body::Copied(bytes), true) = (&body, net.random.bool()) {
                    let body = Body::Copied(bytes.clone());
                    let twin = Frame {
                        due,
                        held,
                        salt,
                        head,
                        body,
                    };
                    net.ends[self.lane][self.node][peer].frames.push_back(twin);
                }
                if net.random.u8(..4) > 0 {
                    net.damage(&mut head, &mut body);
                }
            }
        }
        let frame = Frame {
            due,
            held,
            salt,
            head,
            body,
        };
        net.ends[self.lane][self.node][peer].frames.push_back(frame);
        true
    }

    fn receive(&self, net: &mut Net, peer: usize, sink: &mut dyn Sink) {
        for _ in 0..net.random.u8(1..8) {
            let due = net.later(self.lane, peer, self.node);
            let back = net.later(self.lane, self.node, peer);
            let (own, next) = (
                &net.ends[self.lane][self.node][peer],
                &net.ends[self.lane][peer],
            );
            if !(next[self.node].frames.front()).is_some_and(|frame| net.can_read(own, frame)) {
                return;
            }
            let end = &mut net.ends[self.lane][peer][self.node];
            let frame = &mut end.frames[0];
            net.pace = Duration::ZERO;
            match &mut frame.body {
                Body::Copied(bytes) => sink.frame(peer as PeerIndex, frame.head, bytes),
                Body::Lent {
                    from,
                    into: into @ None,
                    ..
                } => {
                    *into = sink.place(peer as PeerIndex, frame.head, from.len());
                    frame.due = due;
                    return;
                }
                &mut Body::Lent {
                    from,
                    token,
                    into: Some(into),
                } => {
                    assert_eq!(from.len(), into.len());
                    // SAFETY: both are lent until the reports below.
                    unsafe { into.start().copy_from(from.start(), from.len()) };
                    sink.placed(peer as PeerIndex, frame.head, from.len());
                    let nowhere = Target::new(0, 0, 0);
                    end.deeds.push((back, Deed::Report(0), nowhere, token));
                }
            }
            end.frames.pop_front();
        }
    }

    fn start(&mut self, deed: Deed, at: Target, token: u64) -> Outcome {
        let net = &mut *self.net.lock();
        let due = net.later(self.lane, self.node, at.peer as usize);
        let end = &mut net.ends[self.lane][self.node][at.peer as usize];
        assert!(
            end.drained.is_none(),
            "reached for a peer that is being removed"
        );
        if let (Some(local), Deed::Put(span) | Deed::Get(span)) = (at.local, deed) {
            let (node, whole) = net.registered[local as usize].expect("it has been deregistered");
            let offset = span.start().addr().wrapping_sub(whole.start().addr());
            assert!(node == self.node && whole.part(offset, span.len()).is_some());
        }
        if let Deed::Put(span) | Deed::Get(span) = deed {
            assert!(at.local.is_some() || !is_on_gpu(span));
        }
        if end.broken {
            return Outcome::Started;
        }
        assert!(end.imported.contains(&at.key), "used a released key");
        if end.deeds.len() >= self.kind.room {
            end.was_refused = true;
            return Outcome::Full;
        }
        let is_slow = matches!(deed, Deed::Atomic(_)) && !self.kind.is_coherent;
        if self.kind.memory == Memory::Delayed || due == NEVER || is_slow {
            end.deeds.push((due, deed, at, token));
            return Outcome::Started;
        }
        let value = net.perform(self.lane, self.node, deed, at);
        if value.is_none() {
            self.fail(net, at.peer as usize);
        }
        value.map_or(Outcome::Started, Outcome::Done)
    }

    fn fail(&self, net: &mut Net, peer: usize) {
        let salt = net.ends[self.lane][self.node][peer].salt();
        if !net.ends[self.lane][peer][self.node].has_ended(salt) {
            assert!(net.liar.is_some(), "reached for memory that is not lent");
            net.ends[self.lane][self.node][peer].broken = true;
        }
    }

    fn admit(&self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        assert!(!span.is_empty());
        self.may()?;
        let net = &mut *self.net.lock();
        if let Access::Local = access {
            net.local.insert(net.registered.len());
        }
        net.registered.push(Some((self.node, span)));
        Ok(net.registered.len() as u64 - 1)
    }

    fn may(&self) -> Result<(), LinkError> {
        let refused = self.net.lock().random.u8(..) < self.kind.refusals;
        (!refused).then_some(()).ok_or(LinkError::new("refused"))
    }
}

impl Link for SimulatedLink {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn abilities(&self) -> Abilities {
        self.kind.abilities
    }

    fn add_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        let net = &mut *self.net.lock();
        let drained = &mut net.ends[self.lane][self.node][self.node_of(peer)].drained;
        net.now >= *drained.get_or_insert(net.now + self.kind.drain)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        let net = &mut *self.net.lock();
        let end = &mut net.ends[self.lane][self.node][self.node_of(peer)];
        assert!(
            end.drained.is_some_and(|at| at <= net.now),
            "removed a peer before it was drained"
        );
        end.has_reported = true;
        net.remove(self.lane, self.node, self.node_of(peer));
    }

    fn renew_peer(&mut self, peer: PeerIndex, _: Identity, _: &[u8], salt: u64) -> bool {
        let end = &mut self.net.lock().ends[self.lane][self.node][self.node_of(peer)];
        assert!(end.removed && salt != 0 && !end.salts.contains(&salt));
        if self.kind.renews {
            end.salts.push(salt);
            (end.removed, end.broken, end.has_reported) = Default::default();
            (end.drained, end.has_timed_out) = Default::default();
        }
        self.kind.renews
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        assert!(body.len() <= self.kind.abilities.max_body);
        self.push(peer, head, Body::Copied(body.to_vec()))
    }

    fn prefers_bulk(&mut self, _: PeerIndex, len: usize) -> bool {
        len >= self.kind.min_bulk
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, from: Span, token: u64) -> bool {
        assert!(self.kind.abilities.bulk && from.len() >= self.kind.min_bulk);
        self.push(
            peer,
            head,
            Body::Lent {
                from,
                token,
                into: None,
            },
        )
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        let frames = &self.net.lock().ends[self.lane][self.node][peer as usize].frames;
        frames.iter().any(|frame| frame.held)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        let net = self.net.lock();
        let mut frames = net.ends[self.lane][self.node][peer as usize].frames.iter();
        frames.all(|frame| !frame.held && frame.due <= net.now)
            && !net.ends[self.lane][peer as usize][self.node].is_out
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        let net = &mut *self.net.lock();
        net.now += Duration::from_micros(1);
        self.polls += 1;
        let first = self.polls % net.nodes.div_ceil(LOOKED_AT) * LOOKED_AT;
        let turn = first..net.nodes.min(first + LOOKED_AT);
        let partners = net.partners[self.node]
            .iter()
            .filter(|peer| !turn.contains(*peer));
        let mut peers = Vec::from_iter(partners.copied().chain(turn.clone()));
        peers.retain(|&peer| peer != self.node);
        peers.extend(self.kind.abilities.card_atomics.then_some(self.node));
        for peer in peers {
            let end = &mut net.ends[self.lane][self.node][peer];
            end.was_refused = false;
            if !end.frames.is_empty() {
                let held = end.frames.iter_mut().filter(|frame| frame.held);
                held.take_while(|frame| frame.due <= net.now)
                    .for_each(|frame| frame.held = false);
            }
            while let deeds = &mut net.ends[self.lane][self.node][peer].deeds
                && let Some(at) = deeds.iter().position(|deed| deed.0 <= net.now)
            {
                let (_, deed, at, token) = deeds.swap_remove(at);
                net.pace = Duration::ZERO;
                if let Some(read) = net.read_word(self.lane, self.node, deed, at) {
                    let due = net.later(self.lane, self.node, peer);
                    let due = due.max(net.now + Duration::from_micros(1));
                    (net.ends[self.lane][self.node][peer].deeds).push((due, read, at, token));
                    continue;
                }
                match (deed, net.perform(self.lane, self.node, deed, at)) {
                    (Deed::Report(value), _) => sink.done(token, value),
                    (_, None) => self.fail(net, peer),
                    (_, Some(value)) => {
                        let report = (
                            net.later(self.lane, peer, self.node),
                            Deed::Report(value),
                            at,
                            token,
                        );
                        net.ends[self.lane][self.node][peer].deeds.push(report);
                    }
                }
            }
            if !net.ends[self.lane][peer][self.node].frames.is_empty() {
                self.receive(net, peer, sink);
            }
            if net.has_failed(self.lane, self.node, peer) {
                let end = &mut net.ends[self.lane][self.node][peer];
                end.has_reported = true;
                let error = match end.has_timed_out {
                    true => LinkError::new("timed out"),
                    false => LinkError::hang_up("cut"),
                };
                let is_own = peer == self.node;
                sink.failed(if is_own { LOOPBACK } else { peer as PeerIndex }, error);
            }
        }
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilReadable
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        (self.kind.memory != Memory::Absent).then_some(self)
    }
}

impl Drop for SimulatedLink {
    fn drop(&mut self) {
        let net = &mut *self.net.lock();
        for peer in 0..net.nodes {
            net.remove(self.lane, self.node, peer);
            net.ends[self.lane][self.node][peer].has_reported = true;
        }
        for registered in &mut net.registered {
            registered.take_if(|found| found.0 == self.node);
        }
    }
}

impl RemoteMemory for SimulatedLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        assert!(!is_on_gpu(span));
        self.admit(span, access)
    }

    unsafe fn register_gpu(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        assert!(is_on_gpu(span) && self.kind.abilities.min_registration.is_some());
        gpu.open_to_cards(span).map_err(LinkError::new)?;
        self.admit(span, access)
    }

    fn deregister(&mut self, registered: Registered) {
        assert!(
            self.net.lock().registered[registered as usize]
                .take()
                .is_some()
        );
    }

    fn export(
        &mut self,
        name: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        // The complement keeps a damaged key from naming what was lent to another peer.
        key.extend(
            [name, !name ^ self.node_of(peer) as u64]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        self.may()
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        self.may()?;
        let net = &mut *self.net.lock();
        let mut words = key.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        match (words.next(), words.next()) {
            (Some(name), Some(check))
                if check == !name ^ self.node as u64 && name < net.registered.len() as u64 =>
            {
                net.ends[self.lane][self.node][self.node_of(peer)]
                    .imported
                    .push(name);
                Ok(name)
            }
            _ => Err(LinkError::new("not a key")),
        }
    }

    fn release(&mut self, peer: PeerIndex, key: Imported) {
        let end = &mut self.net.lock().ends[self.lane][self.node][self.node_of(peer)];
        match end.imported.iter().position(|&known| known == key) {
            Some(at) => drop(end.imported.swap_remove(at)),
            None => assert!(end.broken, "released a key twice"),
        }
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        self.start(Deed::Put(from), to, token)
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        self.start(Deed::Get(into), from, token)
    }

    fn atomic(&mut self, operation: Atomic, at: Target, token: u64) -> Outcome {
        assert!(self.kind.abilities.atomics || self.kind.abilities.card_atomics);
        let at = Target::new(self.node_of(at.peer) as PeerIndex, at.key, at.offset);
        self.start(Deed::Atomic(operation), at, token)
    }
}
