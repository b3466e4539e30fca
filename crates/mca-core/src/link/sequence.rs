//! Names and order for links whose library gives one queue of messages from everyone.
//!
//! Shared by the `ucx` and `ofi` plugins, and no part of the stable API.

mod receipts;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::{Head, Identity, PeerIndex, Sink, Span};

pub use receipts::Receipts;

/// The length of a [`Header`] on the wire.
pub const HEADER: usize = 32;

/// How far ahead of its turn a frame may come.
const WINDOW: u32 = 1 << 16;

/// What goes in front of every message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The sender's [`Identity::id`].
    pub sender: u64,
    /// The link's own kind of message.
    pub kind: u8,
    /// The frame's head.
    pub head: Head,
    number: u32,
}

/// 24 bits of the receiver's secret, which keep out strays from other jobs.
fn proof(receiver: &Identity) -> u64 {
    let [a, b, c, ..] = receiver.secret;
    u64::from_le_bytes([0, 0, 0, 0, 0, a, b, c])
}

/// Numbers the frames for one peer.
#[derive(Debug, Clone, Copy)]
pub struct Outbound {
    sender: u64,
    receiver: u64,
    proof: u64,
    next: u32,
}

impl Outbound {
    /// The header of the next frame.
    #[inline]
    pub fn header(&self, kind: u8, head: Head) -> [u8; HEADER] {
        let stamp = self.proof | u64::from(kind) << 32 | u64::from(self.next);
        let mut bytes = [0; HEADER];
        let words = [self.sender, stamp, head[0], head[1]].map(u64::to_le_bytes);
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }

    /// Counts that frame as sent.
    #[inline]
    pub fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
    }
}

/// A bulk frame whose turn has come.
#[derive(Debug)]
pub struct Landing<B> {
    /// Its sender, or `None` for one that is no longer heard.
    pub peer: Option<PeerIndex>,
    /// Its head.
    pub head: Head,
    /// Where its body goes, or `None` if nobody wants it.
    pub span: Option<Span>,
    /// The link's means to fetch the body.
    pub handle: B,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum SenderState {
    #[default]
    Stranger,
    Peer(PeerIndex),
    Ignored,
}

#[derive(Debug)]
enum Held<B> {
    Frame(Vec<u8>),
    Bulk(usize, B),
}

#[derive(Debug)]
struct Sender<B> {
    state: SenderState,
    heard: bool,
    next: u32,
    held: BTreeMap<u32, (Head, Held<B>)>,
    /// Where the numbers to it stood when it was removed, in case it comes back.
    next_out: u32,
}

impl<B> Default for Sender<B> {
    fn default() -> Self {
        Self {
            state: SenderState::Stranger,
            heard: false,
            next: 0,
            held: BTreeMap::new(),
            next_out: 0,
        }
    }
}

/// Hands each sender's frames to a sink once and in order. `B` stands for the body of a bulk frame.
#[derive(Debug)]
pub struct Sequencer<B> {
    identity: Identity,
    senders: HashMap<u64, Sender<B>>,
    due: Vec<u64>,
    landings: VecDeque<Landing<B>>,
    newly_heard: Vec<PeerIndex>,
}

impl<B> Sequencer<B> {
    /// For the endpoint with this identity.
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            senders: HashMap::default(),
            due: Vec::new(),
            landings: VecDeque::new(),
            newly_heard: Vec::new(),
        }
    }

    /// Makes `identity` a peer.
    pub fn add(&mut self, peer: PeerIndex, identity: Identity) -> Outbound {
        let sender = self.senders.entry(identity.id).or_default();
        sender.state = SenderState::Peer(peer);
        if sender.heard {
            self.due.push(identity.id);
            self.newly_heard.push(peer);
        }
        Outbound {
            sender: self.identity.id,
            receiver: identity.id,
            proof: proof(&identity),
            next: sender.next_out,
        }
    }

    /// Drops whatever comes from a peer from now on.
    pub fn ignore(&mut self, outbound: &Outbound) {
        let sender = self.senders.entry(outbound.receiver).or_default();
        sender.state = SenderState::Ignored;
        sender.next_out = outbound.next;
        self.due.push(outbound.receiver);
    }

    /// The peer with this id.
    pub fn peer(&self, sender: u64) -> Option<PeerIndex> {
        match self.senders.get(&sender)?.state {
            SenderState::Peer(peer) => Some(peer),
            SenderState::Stranger | SenderState::Ignored => None,
        }
    }

    /// Splits a message into header and body, unless it is short or not meant for this endpoint.
    #[inline]
    pub fn read<'a>(&self, message: &'a [u8]) -> Option<(Header, &'a [u8])> {
        let (header, body) = message.split_first_chunk::<HEADER>()?;
        let word = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let stamp = word(1);
        let header = Header {
            sender: word(0),
            kind: (stamp >> 32) as u8,
            head: [word(2), word(3)],
            number: stamp as u32,
        };
        (stamp >> 40 << 40 == proof(&self.identity)).then_some((header, body))
    }

    /// Takes in a frame. Out of its turn, or with no sink at hand, it waits for [`Self::deliver`].
    #[inline]
    pub fn frame(&mut self, header: Header, body: &[u8], sink: Option<&mut (dyn Sink + '_)>) {
        if let (Some(sender), Some(sink)) = (self.senders.get_mut(&header.sender), sink)
            && let SenderState::Peer(peer) = sender.state
            && sender.heard
            && sender.next == header.number
            && sender.held.is_empty()
        {
            sender.next = sender.next.wrapping_add(1);
            return sink.frame(peer, header.head, body);
        }
        self.hold(header, Held::Frame(body.to_vec()));
    }

    /// Takes in the news of a bulk frame, which [`Self::deliver`] turns into a [`Landing`].
    pub fn bulk(&mut self, header: Header, len: usize, handle: B) {
        self.hold(header, Held::Bulk(len, handle));
    }

    fn hold(&mut self, header: Header, held: Held<B>) {
        let sender = self.senders.entry(header.sender).or_default();
        if let (false, SenderState::Peer(peer)) = (sender.heard, sender.state) {
            self.newly_heard.push(peer);
        }
        sender.heard = true;
        let in_window = header.number.wrapping_sub(sender.next) < WINDOW;
        if in_window && !sender.held.contains_key(&header.number) {
            sender.held.insert(header.number, (header.head, held));
            self.due.push(header.sender);
        } else if let Held::Bulk(_, handle) = held {
            self.landings.push_back(Landing {
                peer: None,
                head: header.head,
                span: None,
                handle,
            });
        }
    }

    /// Whether [`Self::deliver`], [`Self::landing`] and [`Self::newly_heard`] have nothing to give.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.landings.is_empty() && self.newly_heard.is_empty()
    }

    /// Hands on the frames whose turn has come.
    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        for id in self.due.drain(..) {
            let Some(sender) = self.senders.get_mut(&id) else {
                continue;
            };
            while let Some((head, held)) = sender.held.remove(&sender.next) {
                match (held, sender.state) {
                    (Held::Frame(body), SenderState::Peer(peer)) => sink.frame(peer, head, &body),
                    (Held::Frame(body), SenderState::Stranger) => sink.early_frame(id, head, &body),
                    (Held::Frame(_), SenderState::Ignored) => {}
                    (Held::Bulk(len, handle), SenderState::Peer(peer)) => {
                        let span = sink
                            .place(peer, head, len)
                            .and_then(|span| span.part(0, len));
                        if span.is_none() {
                            sender.state = SenderState::Ignored;
                        }
                        self.landings.push_back(Landing {
                            peer: Some(peer),
                            head,
                            span,
                            handle,
                        });
                    }
                    (Held::Bulk(_, handle), SenderState::Ignored) => {
                        self.landings.push_back(Landing {
                            peer: None,
                            head,
                            span: None,
                            handle,
                        });
                    }
                    (held @ Held::Bulk(..), SenderState::Stranger) => {
                        sender.held.insert(sender.next, (head, held));
                        break;
                    }
                }
                sender.next = sender.next.wrapping_add(1);
            }
        }
    }

    /// The next bulk frame to fetch or to drop.
    pub fn landing(&mut self) -> Option<Landing<B>> {
        self.landings.pop_front()
    }

    /// A peer whose first frame has just come.
    pub fn newly_heard(&mut self) -> Option<PeerIndex> {
        self.newly_heard.pop()
    }

    /// Gives up every bulk frame that is still waiting.
    pub fn abandon(&mut self) -> Vec<B> {
        let held = self
            .senders
            .drain()
            .flat_map(|(_, sender)| sender.held.into_values());
        let held = held.filter_map(|(_, held)| match held {
            Held::Bulk(_, handle) => Some(handle),
            Held::Frame(_) => None,
        });
        held.chain(self.landings.drain(..).map(|landing| landing.handle))
            .collect()
    }
}

/// FNV-1a, which catches damage and not forgery.
fn checksum(label: &str, bytes: &[u8]) -> [u8; 8] {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    label
        .as_bytes()
        .iter()
        .chain(bytes)
        .fold(0xcbf2_9ce4_8422_2325, step)
        .to_le_bytes()
}

/// Adds a checksum to bytes that a library will read without checking. `label` names their format.
pub fn seal(label: &str, bytes: &[u8]) -> Vec<u8> {
    [bytes, &checksum(label, bytes)].concat()
}

/// What was sealed under `label`, if it is whole.
pub fn unseal<'a>(label: &str, sealed: &'a [u8]) -> Option<&'a [u8]> {
    let (bytes, sum) = sealed.split_last_chunk()?;
    (checksum(label, bytes) == *sum).then_some(bytes)
}

#[cfg(test)]
mod tests;
