//! Putting each sender's frames back in order.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::wire::{FETCHED, FLUSH, Header, Outbound, RECEIPT, proof};
use crate::link::{Head, Identity, PeerIndex, Sink, Span};

/// How far ahead of its turn a frame may come.
const WINDOW: u32 = 1 << 16;
/// The first number after a renewal. No stranger gets so far, so a late frame of a renewed
/// connection is known as such, with nothing remembered of its sender.
const RENEWED: u32 = 1 << 31;
/// How many of the senders that are no peers yet, and no longer, are sure to be remembered.
pub(super) const STRANGERS: usize = 1 << 14;
pub(super) const IGNORED: usize = 1 << 10;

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

/// What a peer has said to the link itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// It asks for a receipt of its flush with this number. All before that has been delivered.
    Flush(u32),
    /// It has all before our flush with this number.
    Receipt(u32),
    /// It has fetched the body of our bulk frame with this name.
    Fetched(u64),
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
    Flush,
    Fetched,
}

/// What the link must drop of a frame that nobody will hear.
fn unwanted<B>((head, held): (Head, Held<B>)) -> Option<Landing<B>> {
    match held {
        Held::Frame(_) | Held::Flush | Held::Fetched => None,
        Held::Bulk(_, handle) => Some(Landing {
            peer: None,
            head,
            span: None,
            handle,
        }),
    }
}

#[derive(Debug)]
struct Sender<B> {
    state: SenderState,
    heard: bool,
    next: u32,
    held: BTreeMap<u32, (Head, Held<B>)>,
    /// Where the numbers to it stood when it was removed, in case it comes back.
    next_out: u32,
    /// The last flush that it sent while it was no peer.
    flush: Option<u32>,
}

impl<B> Default for Sender<B> {
    fn default() -> Self {
        Self {
            state: SenderState::Stranger,
            heard: false,
            next: 0,
            held: BTreeMap::new(),
            next_out: 0,
            flush: None,
        }
    }
}

/// Hands each sender's frames to a sink once and in order. `B` stands for the body of a bulk frame.
#[derive(Debug)]
pub struct Sequencer<B> {
    id: u64,
    proof: u64,
    senders: HashMap<u64, Sender<B>>,
    /// The ids that came into each of the two states, oldest first. Some have since left it.
    strangers: VecDeque<u64>,
    ignored: VecDeque<u64>,
    has_forgotten: bool,
    due: Vec<u64>,
    landings: VecDeque<Landing<B>>,
    newly_heard: Vec<PeerIndex>,
    notices: Vec<(PeerIndex, Notice)>,
}

impl<B> Sequencer<B> {
    /// For the endpoint with this identity.
    pub fn new(identity: Identity) -> Self {
        Self {
            id: identity.id,
            proof: proof(&identity),
            senders: HashMap::default(),
            strangers: VecDeque::new(),
            ignored: VecDeque::new(),
            has_forgotten: false,
            due: Vec::new(),
            landings: VecDeque::new(),
            newly_heard: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Makes `identity` a peer. `salt` is 0, or that of a [renewal](crate::link::Link::renew_peer).
    pub fn add(&mut self, peer: PeerIndex, identity: Identity, salt: u64) -> Outbound {
        let (identity, first) = (identity.salted(salt), if salt == 0 { 0 } else { RENEWED });
        let sender = self.senders.entry(identity.id).or_insert_with(|| Sender {
            next: first,
            next_out: first,
            ..Sender::default()
        });
        sender.state = SenderState::Peer(peer);
        (self.notices).extend(
            sender
                .flush
                .take()
                .map(|number| (peer, Notice::Flush(number))),
        );
        if sender.heard {
            self.due.push(identity.id);
            self.newly_heard.push(peer);
        }
        Outbound {
            sender: self.id ^ salt,
            receiver: identity.id,
            proof: proof(&identity),
            first,
            next: sender.next_out,
        }
    }

    /// Drops whatever comes from a peer from now on.
    pub(super) fn ignore(&mut self, index: PeerIndex, outbound: &Outbound) {
        self.newly_heard.retain(|&peer| peer != index);
        self.notices.retain(|&(peer, _)| peer != index);
        if outbound.first == RENEWED {
            let sender = self.senders.remove(&outbound.receiver).unwrap_or_default();
            let held = sender.held.into_values();
            return self.landings.extend(held.filter_map(unwanted));
        }
        let sender = self.senders.entry(outbound.receiver).or_default();
        sender.state = SenderState::Ignored;
        sender.next_out = outbound.next;
        self.due.push(outbound.receiver);
        self.remember(outbound.receiver, SenderState::Ignored);
    }

    /// Notes a sender that is no peer, and now and then forgets the oldest in that state.
    #[cold]
    fn remember(&mut self, id: u64, state: SenderState) {
        let (ids, most) = match state {
            SenderState::Stranger => (&mut self.strangers, STRANGERS),
            _ => (&mut self.ignored, IGNORED),
        };
        ids.push_back(id);
        if ids.len() < 2 * most {
            return;
        }
        ids.retain(|id| {
            self.senders
                .get(id)
                .is_some_and(|sender| sender.state == state)
        });
        let oldest = ids.drain(..ids.len().saturating_sub(most));
        for sender in oldest.filter_map(|id| self.senders.remove(&id)) {
            self.has_forgotten = true;
            self.landings
                .extend(sender.held.into_values().filter_map(unwanted));
        }
        // The tombstones of so many would have the table double, at a random time.
        self.senders = self.senders.drain().collect();
    }

    /// Whether a peer's frames wait for a first one that may have come before it was forgotten.
    pub(super) fn was_forgotten(&self, outbound: &Outbound) -> bool {
        let lacks_start = |sender: &Sender<B>| {
            sender.next == 0 && !sender.held.is_empty() && !sender.held.contains_key(&0)
        };
        self.has_forgotten
            && self
                .senders
                .get(&outbound.receiver)
                .is_some_and(lacks_start)
    }

    /// The number of a peer's next frame, if later ones have come and that has not.
    pub(super) fn gap(&self, outbound: &Outbound) -> Option<u32> {
        let Sender { held, next, .. } = self.senders.get(&outbound.receiver)?;
        (!held.is_empty() && !held.contains_key(next)).then_some(*next)
    }

    #[cfg(test)]
    pub(super) fn senders(&self) -> usize {
        self.senders.len()
    }

    /// The peer with this id.
    fn peer(&self, sender: u64) -> Option<PeerIndex> {
        match self.senders.get(&sender)?.state {
            SenderState::Peer(peer) => Some(peer),
            SenderState::Stranger | SenderState::Ignored => None,
        }
    }

    /// Splits a message into header and body, unless it is short or not meant for this endpoint.
    #[inline]
    pub fn read<'a>(&self, message: &'a [u8]) -> Option<(Header, &'a [u8])> {
        Header::read(message, self.proof)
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

    /// Takes in a message that becomes a [`Notice`], and ignores any other kind.
    pub fn other(&mut self, header: Header) {
        let next = self.senders.get(&header.sender).map(|sender| sender.next);
        let is_repeat = next.is_some_and(|next| header.number.wrapping_sub(next) >= WINDOW);
        match (header.kind, self.peer(header.sender)) {
            // Its receipt may have been lost.
            (FLUSH, Some(peer)) if is_repeat => {
                (self.notices).push((peer, Notice::Flush(header.number)))
            }
            (FLUSH, _) => self.hold(header, Held::Flush),
            (FETCHED, _) => self.hold(header, Held::Fetched),
            (RECEIPT, Some(peer)) => {
                (self.notices).push((peer, Notice::Receipt(header.head[0] as u32)))
            }
            _ => {}
        }
    }

    fn hold(&mut self, header: Header, held: Held<B>) {
        if header.number >= RENEWED && !self.senders.contains_key(&header.sender) {
            return self.landings.extend(unwanted((header.head, held)));
        }
        let sender = self.senders.entry(header.sender).or_default();
        let is_new_stranger = !sender.heard && sender.state == SenderState::Stranger;
        if let (false, SenderState::Peer(peer)) = (sender.heard, sender.state) {
            self.newly_heard.push(peer);
        }
        sender.heard = true;
        let in_window = header.number.wrapping_sub(sender.next) < WINDOW;
        if in_window && !sender.held.contains_key(&header.number) {
            sender.held.insert(header.number, (header.head, held));
            self.due.push(header.sender);
        } else {
            self.landings.extend(unwanted((header.head, held)));
        }
        if is_new_stranger {
            self.remember(header.sender, SenderState::Stranger);
        }
    }

    /// Whether there is nothing to [deliver](Self::deliver), or to collect after that.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.due.is_empty()
            && self.landings.is_empty()
            && self.newly_heard.is_empty()
            && self.notices.is_empty()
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
                    (Held::Flush, SenderState::Peer(peer)) => {
                        self.notices.push((peer, Notice::Flush(sender.next)))
                    }
                    (Held::Flush, SenderState::Stranger) => sender.flush = Some(sender.next),
                    (Held::Fetched, SenderState::Peer(peer)) => {
                        self.notices.push((peer, Notice::Fetched(head[0])))
                    }
                    (Held::Fetched, SenderState::Stranger) => {}
                    (held, SenderState::Ignored) => self.landings.extend(unwanted((head, held))),
                    (held @ Held::Bulk(..), SenderState::Stranger) => {
                        sender.held.insert(sender.next, (head, held));
                        break;
                    }
                }
                sender.next = sender.next.wrapping_add(1);
            }
            if let (SenderState::Peer(peer), false) = (sender.state, sender.held.is_empty()) {
                sink.arriving(peer);
            }
        }
    }

    /// The next bulk frame to fetch or to drop.
    pub fn landing(&mut self) -> Option<Landing<B>> {
        self.landings.pop_front()
    }

    /// The next notice to heed.
    pub fn notice(&mut self) -> Option<(PeerIndex, Notice)> {
        self.notices.pop()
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
        (held.filter_map(unwanted).chain(self.landings.drain(..)))
            .map(|landing| landing.handle)
            .collect()
    }
}
