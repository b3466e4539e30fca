use std::time::Duration;

use proptest::prelude::*;

use super::receipts::Receipts;
use super::sequencer::{IGNORED, STRANGERS};
use super::*;
use crate::link::{Head, Identity, LinkError, PeerIndex, Sink, Span};

/// The first word of each head, in the order that frames and places came, and the signs of life.
#[derive(Default)]
struct Order(Vec<u64>, Vec<PeerIndex>);

// SAFETY: its spans are empty.
unsafe impl Sink for Order {
    fn frame(&mut self, _: PeerIndex, head: Head, _: &[u8]) {
        self.0.push(head[0]);
    }
    fn early_frame(&mut self, _: u64, head: Head, _: &[u8]) {
        self.0.push(head[0]);
    }
    fn place(&mut self, _: PeerIndex, head: Head, _: usize) -> Option<Span> {
        self.0.push(head[0]);
        Some(Span::new(std::ptr::null_mut(), 0))
    }
    fn placed(&mut self, _: PeerIndex, _: Head, _: usize) {}
    fn arriving(&mut self, peer: PeerIndex) {
        self.1.push(peer);
    }
    fn done(&mut self, _: u64, _: u64) {}
    fn failed(&mut self, _: PeerIndex, _: LinkError) {}
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn shuffled_and_repeated_frames_come_once_and_in_order(
        arrivals in Just((0..20).chain(5..10).collect::<Vec<usize>>()).prop_shuffle(),
        added_at in 0..25usize,
    ) {
        let (sender, receiver) = (Identity::new(1, [1; 16]), Identity::new(2, [2; 16]));
        let mut outbound = Sequencer::<()>::new(sender).add(0, receiver, 0);
        let messages: Vec<_> = (0..20).map(|at| (outbound.header(0, [at, 0]), outbound.advance()).0).collect();
        let (mut sequencer, mut order) = (Sequencer::new(receiver), Order::default());
        for (step, &at) in arrivals.iter().enumerate() {
            if step == added_at {
                sequencer.add(0, sender, 0);
            }
            let (header, body) = sequencer.read(&messages[at]).unwrap();
            match at % 4 {
                0 => sequencer.bulk(header, 0, ()),
                1 => sequencer.frame(header, body, None),
                _ => sequencer.frame(header, body, Some(&mut order)),
            }
            if step % 3 == 0 {
                sequencer.deliver(&mut order);
            }
        }
        prop_assert_eq!(order.0, (0..20).collect::<Vec<_>>());
    }
}

#[test]
fn only_a_little_over_sockets_goes_unconfirmed() {
    let (mut receipts, later) = (Receipts::default(), Duration::from_secs(1));
    assert!(!receipts.sent(100) && receipts.begin_flush(Duration::ZERO));
    assert!(!receipts.all_arrived(Duration::ZERO, true) && !receipts.all_arrived(later, false));
    assert!(receipts.all_arrived(later, true));
    assert!(receipts.sent(1 << 20) && !receipts.all_arrived(later, true));
    assert!(receipts.end_flush() && receipts.begin_flush(later) && !receipts.end_flush());
    assert!(receipts.all_arrived(later, false));
}

const US: u64 = u64::MAX;

fn identity(id: u64) -> Identity {
    Identity::new(id, [7; 16])
}

/// The header of the frame from `sender` to us that has this number.
fn header(sender: u64, number: u32) -> Header {
    let mut outbound = Sequencer::<()>::new(identity(sender)).add(0, identity(US), 0);
    outbound.next = number;
    Header::read(&outbound.header(0, [sender, 0]), outbound.proof)
        .unwrap()
        .0
}

/// The failures that `looks` ticks, each a second apart, bring.
fn failures(
    peers: &mut Peers<()>,
    sequencer: &Sequencer<()>,
    looks: u32,
    shortage: fn() -> Option<String>,
) -> Vec<(PeerIndex, String)> {
    (0..looks).for_each(|_| peers.tick(peers.now() + Duration::from_secs(1), sequencer, shortage));
    let all = std::iter::from_fn(|| peers.next_failure());
    all.map(|(peer, error)| (peer, error.to_string())).collect()
}

#[test]
fn the_stamp_shows_no_part_of_the_secret() {
    let outbound = Sequencer::<()>::new(identity(1)).add(0, identity(2), 0);
    let header = outbound.header(0, [0, 0]);
    assert!(!header.windows(2).any(|pair| pair == [7, 7]));
}

#[test]
fn a_frame_ahead_of_its_turn_shows_that_its_sender_lives() {
    let (mut sequencer, mut order) = (Sequencer::<()>::new(identity(US)), Order::default());
    sequencer.add(4, identity(9), 0);
    sequencer.frame(header(9, 1), &[], Some(&mut order));
    sequencer.deliver(&mut order);
    assert_eq!((order.0, order.1), (vec![], vec![4]));
}

#[test]
fn removed_peers_are_forgotten_and_recent_ones_stay_unheard() {
    let (mut sequencer, mut peers) = (Sequencer::new(identity(US)), Peers::new(false));
    let last = 3 * IGNORED as u32;
    sequencer.bulk(header(0, 5), 0, "never in turn");
    for peer in 0..=last {
        peers.add(peer, sequencer.add(peer, identity(peer.into()), 0), ());
        peers.cut(peer, &mut sequencer);
        peers.remove(peer);
    }
    assert!(sequencer.senders() <= 2 * IGNORED);
    assert_eq!(sequencer.landing().unwrap().handle, "never in turn");
    let mut order = Order::default();
    sequencer.frame(header(last.into(), 0), &[], Some(&mut order));
    sequencer.deliver(&mut order);
    assert_eq!(order.0, []);
}

#[test]
fn a_forgotten_stranger_fails_and_a_recent_one_goes_on() {
    let (mut sequencer, mut peers) = (Sequencer::new(identity(US)), Peers::new(false));
    let (mut order, mut first, last) = (Order::default(), header(0, 0), 3 * STRANGERS as u64);
    for id in 0..=last {
        first.sender = id;
        sequencer.frame(first, &[], None);
        sequencer.deliver(&mut order);
    }
    assert!(sequencer.senders() <= 2 * STRANGERS);
    order.0.clear();
    for (peer, id) in [(0, 0), (1, last)] {
        peers.add(peer, sequencer.add(peer, identity(id), 0), ());
        sequencer.frame(header(id, 1), &[], Some(&mut order));
    }
    sequencer.deliver(&mut order);
    assert_eq!(order.0, [last]);
    let failed = failures(&mut peers, &sequencer, 2, || None);
    assert!(matches!(&failed[..], [(0, why)] if why.contains("forgotten")));
}

#[test]
fn a_lasting_lack_of_descriptors_fails_only_those_that_wait_to_connect() {
    let (mut sequencer, mut peers) = (Sequencer::new(identity(US)), Peers::new(true));
    for peer in 0..3 {
        peers.add(peer, sequencer.add(peer, identity(peer.into()), 0), ());
        peers.get(peer).unwrap().was_refused = peer != 0;
    }
    peers.get(1).unwrap().sent_frame(0);
    let lack = || Some("none left".to_owned());
    assert_eq!(failures(&mut peers, &sequencer, 1, lack), []);
    assert_eq!(failures(&mut peers, &sequencer, 9, || None), []);
    let failed = failures(&mut peers, &sequencer, 2, lack);
    assert_eq!(failed, [(2, "cannot connect to it: none left".to_owned())]);
}

#[test]
fn no_earlier_connection_is_heard_however_many_renewals_follow() {
    let (mut sequencer, mut peers) = (Sequencer::new(identity(US)), Peers::new(false));
    let (mut theirs, mut order) = (Sequencer::<()>::new(identity(9)), Order::default());
    let (mut firsts, last) = (Vec::new(), 3 * IGNORED as u64);
    for round in 0..=last {
        peers.cut(0, &mut sequencer);
        peers.remove(0);
        let salt = round << 8;
        peers.add(0, sequencer.add(0, identity(9), salt), ());
        let first = theirs.add(0, identity(US), salt).header(0, [round, 0]);
        firsts.push(sequencer.read(&first).unwrap().0);
    }
    for &first in &firsts {
        sequencer.frame(first, &[], Some(&mut order));
    }
    sequencer.bulk(firsts[1], 0, "stale");
    sequencer.deliver(&mut order);
    assert_eq!((order.0, sequencer.senders()), (vec![last], 2));
    assert_eq!(sequencer.landing().unwrap().span, None);
}
