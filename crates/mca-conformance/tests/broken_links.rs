//! Links that each break one rule, which the suite must find.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mca_conformance::Suite;
use mca_runtime::machine::{Fabric, Machine};
use mca_runtime::mca_core::link::{Abilities, Head, Identity, Link, PeerIndex, Sink};
use mca_runtime::mca_core::{Component, Description, Opening};
use mca_runtime::param::Params;
use mca_runtime::{Context, LinkError, Offer, Offers, Provider, Sources};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    HearsAnyone,
    TakesAnyAddress,
    DeniesHolding,
    LosesLongFrames,
    IgnoresSalt,
}

struct Letter {
    secret: [u8; 16],
    sender: u64,
    head: Head,
    body: Vec<u8>,
}

/// A transport within one process. As with a socket, a frame waits in its sender while the receiver's box is full.
#[derive(Clone)]
struct Post {
    fault: Fault,
    boxes: Arc<Mutex<HashMap<u64, VecDeque<Letter>>>>,
}

struct PostLink {
    post: Post,
    identity: Identity,
    peers: HashMap<PeerIndex, Identity>,
    outbox: Vec<(u64, Letter)>,
}

impl Component for Post {
    fn describe(&self) -> Description {
        Description::new("post", "1", 1, "Letters within a process")
    }
}

impl Provider for Post {
    fn predict(&self, _: &Machine, _: &Params) -> Offers {
        let (mut offer, mut offers) = (Offer::default(), Offers::default());
        (offer.device, offer.fabric) = ("post".to_owned(), Fabric::Memory);
        offers.offers.push(offer);
        offers
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Ok(Box::new(PostLink {
            post: self.clone(),
            identity: opening.identity,
            peers: HashMap::new(),
            outbox: Vec::new(),
        }))
    }
}

impl PostLink {
    fn post(&mut self) {
        let mut boxes = self.post.boxes.lock().unwrap();
        for (to, letter) in std::mem::take(&mut self.outbox) {
            match boxes.entry(to).or_default() {
                inbox if inbox.len() < 1000 => inbox.push_back(letter),
                _ => self.outbox.push((to, letter)),
            }
        }
    }
}

impl Link for PostLink {
    fn address(&self) -> Vec<u8> {
        b"post".to_vec()
    }

    fn abilities(&self) -> Abilities {
        Abilities::frames(16 << 10)
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        if address != b"post" && self.post.fault != Fault::TakesAnyAddress {
            return Err(LinkError::new("that is no address"));
        }
        self.peers.insert(peer, identity);
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.peers.remove(&peer);
    }

    fn renew_peer(&mut self, peer: PeerIndex, identity: Identity, address: &[u8], _: u64) -> bool {
        self.post.fault == Fault::IgnoresSalt && self.add_peer(peer, identity, address).is_ok()
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        let Identity { id, secret, .. } = self.peers[&peer];
        let has_room = self.outbox.len() < 64;
        if has_room && !(self.post.fault == Fault::LosesLongFrames && body.len() > 1000) {
            let (sender, body) = (self.identity.id, body.to_vec());
            self.outbox.push((
                id,
                Letter {
                    secret,
                    sender,
                    head,
                    body,
                },
            ));
        }
        self.post();
        has_room
    }

    fn holds(&self, _: PeerIndex) -> bool {
        !self.outbox.is_empty() && self.post.fault != Fault::DeniesHolding
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.post();
        let inbox = self.post.boxes.lock().unwrap().remove(&self.identity.id);
        for letter in inbox.unwrap_or_default() {
            match self.peers.iter().find(|(_, peer)| peer.id == letter.sender) {
                _ if !self.identity.accepts(&letter.secret)
                    && self.post.fault != Fault::HearsAnyone => {}
                Some((&peer, _)) => sink.frame(peer, letter.head, &letter.body),
                None => sink.early_frame(letter.sender, letter.head, &letter.body),
            }
        }
    }
}

fn suite(fault: Fault, seconds: u64) -> Suite {
    let boxes = Arc::default();
    let post = Post { fault, boxes };
    let builder = move || {
        Context::builder()
            .sources(Sources::none())
            .provider(post.clone())
    };
    Suite::new("post", builder).deadline(Duration::from_secs(seconds))
}

/// The failures among the cases on bare links.
fn failures(fault: Fault) -> Vec<String> {
    let suite = suite(fault, 12);
    let cases = Suite::cases().filter(|name| name.starts_with("link::"));
    let failures = cases.filter_map(|name| suite.run_case(name).err());
    failures.map(|failure| failure.to_string()).collect()
}

#[track_caller]
fn fails_only(fault: Fault, cause: &str) {
    let failures = failures(fault);
    assert!(
        matches!(&failures[..], [only] if only.contains(cause)),
        "{failures:?}"
    );
}

#[test]
fn the_link_passes_without_a_fault() {
    suite(Fault::None, 60).run().unwrap();
}

#[test]
fn a_link_that_skips_the_secret_fails() {
    fails_only(Fault::HearsAnyone, "wrong secret");
}

#[test]
fn a_link_that_skips_the_address_check_fails() {
    fails_only(Fault::TakesAnyAddress, "0 bytes of 0xff for an address");
}

#[test]
fn a_link_that_denies_holding_frames_fails() {
    fails_only(Fault::DeniesHolding, "`holds` is false, yet only");
}

#[test]
fn a_link_that_renews_without_the_salt_fails() {
    fails_only(Fault::IgnoresSalt, "from before a renewal");
}

#[test]
fn the_suite_ends_at_the_first_case_to_miss_the_deadline() {
    let failure = suite(Fault::LosesLongFrames, 2).run().unwrap_err();
    assert!(failure.is_hang());
    assert_eq!(
        failure.to_string().matches("hung for 2s").count(),
        1,
        "{failure}"
    );
}
