use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::link::LinkError;

/// The first word of each head, in the order that frames and places came.
#[derive(Default)]
struct Order(Vec<u64>);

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
        let mut outbound = Sequencer::<()>::new(sender).add(0, receiver);
        let messages: Vec<_> = (0..20).map(|at| (outbound.header(0, [at, 0]), outbound.advance()).0).collect();
        let (mut sequencer, mut order) = (Sequencer::new(receiver), Order::default());
        for (step, &at) in arrivals.iter().enumerate() {
            if step == added_at {
                sequencer.add(0, sender);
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
