//! A link whose frames wait in memory, where a script can tamper with them.

// Bulk frames and remote memory are unsafe by their contracts.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mca_core::link::{
    Abilities, Access, Head, Identity, Imported, Link, LinkError, Outcome, PeerIndex, Registered,
    RemoteMemory, Sink, Span, Target,
};
use mca_msg::wire;

/// Each end's number for the other.
pub(super) const PEER: PeerIndex = 0;
const MAX_BODY: usize = 1024;
/// How many frames may wait on one lane.
const ROOM: usize = 64;

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) head: Head,
    pub(super) body: Vec<u8>,
    pub(super) is_bulk: bool,
}

/// What is on its way to one end, on one lane.
#[derive(Default)]
pub(super) struct Pipe {
    pub(super) frames: VecDeque<Frame>,
    /// It is reported after the frames.
    pub(super) failure: Option<LinkError>,
}

#[derive(Default)]
pub(super) struct Net {
    /// By receiving end and lane.
    pub(super) pipes: [[Pipe; 2]; 2],
    /// Names and words that frames have carried.
    pub(super) seen: Vec<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Shared(Arc<Mutex<Net>>);

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, Net> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct ScriptedLink {
    net: Shared,
    end: usize,
    lane: usize,
    has_bulk: bool,
    has_memory: bool,
    /// Whether the peer has failed or been removed, and has not been renewed.
    is_cut: bool,
    /// The tokens of bulk frames that are yet to be reported.
    sent: Vec<u64>,
    /// The last name given to a registration or a key.
    serial: u64,
}

impl ScriptedLink {
    pub(super) fn new(
        net: Shared,
        end: usize,
        lane: usize,
        has_bulk: bool,
        has_memory: bool,
    ) -> Self {
        Self {
            net,
            end,
            lane,
            has_bulk,
            has_memory,
            ..Self::default()
        }
    }

    fn push(&self, head: Head, body: &[u8], is_bulk: bool) -> bool {
        let net = &mut *self.net.lock();
        let frames = &mut net.pipes[1 - self.end][self.lane].frames;
        if frames.len() >= ROOM {
            return false;
        }
        let body = body.to_vec();
        frames.push_back(Frame {
            head,
            body,
            is_bulk,
        });
        net.seen.extend([wire::split(head).1, head[1]]);
        true
    }
}

/// False if a bulk frame has no place.
fn deliver(
    Frame {
        head,
        body,
        is_bulk,
    }: Frame,
    sink: &mut dyn Sink,
) -> bool {
    if !is_bulk {
        sink.frame(PEER, head, &body[..body.len().min(MAX_BODY)]);
        return true;
    }
    let Some(into) = sink.place(PEER, head, body.len()) else {
        return false;
    };
    assert_eq!(into.len(), body.len());
    if !body.is_empty() {
        // SAFETY: it is as long as the body, and lent until `placed`.
        unsafe { into.start().copy_from(body.as_ptr(), body.len()) };
    }
    sink.placed(PEER, head, body.len());
    true
}

impl Link for ScriptedLink {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(MAX_BODY);
        (abilities.holds_frames, abilities.reports_death) = (false, true);
        abilities.bulk = self.has_bulk;
        abilities
    }

    fn add_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn remove_peer(&mut self, _: PeerIndex) {
        self.is_cut = true;
        self.sent.clear();
    }

    // It keeps no connections apart, since a peer could as well send the old frames again.
    fn renew_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8], _: u64) -> bool {
        self.is_cut = false;
        true
    }

    fn send(&mut self, _: PeerIndex, head: Head, body: &[u8]) -> bool {
        assert!(body.len() <= MAX_BODY);
        self.push(head, body, false)
    }

    unsafe fn send_bulk(&mut self, _: PeerIndex, head: Head, from: Span, token: u64) -> bool {
        let body: &[u8] = match from.len() {
            0 => &[],
            // SAFETY: it is lent until its token is reported.
            len => unsafe { std::slice::from_raw_parts(from.start(), len) },
        };
        let is_taken = self.push(head, body, true);
        self.sent.extend(is_taken.then_some(token));
        is_taken
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        let pipe = std::mem::take(&mut self.net.lock().pipes[self.end][self.lane]);
        if self.is_cut {
            return;
        }
        for token in self.sent.drain(..) {
            sink.done(token, 0);
        }
        self.is_cut = !pipe.frames.into_iter().all(|frame| deliver(frame, sink));
        if let Some(error) = pipe.failure {
            self.is_cut = true;
            sink.failed(PEER, error);
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        match self.has_memory {
            true => Some(self),
            false => None,
        }
    }
}

/// It moves nothing: only the frames about keys and transfers are of interest.
impl RemoteMemory for ScriptedLink {
    unsafe fn register(&mut self, _: Span, _: Access<'_>) -> Result<Registered, LinkError> {
        self.serial += 1;
        Ok(self.serial)
    }

    fn deregister(&mut self, _: Registered) {}

    fn export(
        &mut self,
        name: Registered,
        _: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        key.extend(name.to_le_bytes());
        Ok(())
    }

    fn import(&mut self, _: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        if key.len() != size_of::<Registered>() {
            return Err(LinkError::new("not a key"));
        }
        self.serial += 1;
        Ok(self.serial)
    }

    fn release(&mut self, _: PeerIndex, _: Imported) {}

    unsafe fn put(&mut self, _: Span, _: Target, _: u64) -> Outcome {
        Outcome::Done(0)
    }

    unsafe fn get(&mut self, _: Span, _: Target, _: u64) -> Outcome {
        Outcome::Done(0)
    }
}
