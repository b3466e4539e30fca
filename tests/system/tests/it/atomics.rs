//! Atomics on one word from origins that reach it in different ways.

use mca_system::{Order, all};

use crate::{installed, local, transport_to};

const EACH: u64 = 300;

/// The owner adds too. Of the seven others, some map the word and some go by `network`.
fn count_over_shm_and(network: &str) {
    if !installed(network) {
        return;
    }
    let both = format!("shm,{network}");
    let transports = [
        &both, "shm", network, "shm", network, "shm", network, network,
    ];
    let mut ranks = transports.map(|list| local(network).with(&[("transport", list)]).start());
    // Each origin knows only the owner, since some have no transport in common.
    let cards = all::<Vec<u8>>(&mut ranks, |_| Order::Open);
    for card in &cards {
        ranks[0].ask::<u32>(Order::AddPeer(card.clone()));
    }
    for (rank, transport) in ranks.iter_mut().zip(transports).skip(1) {
        rank.ask::<u32>(Order::AddPeer(cards[0].clone()));
        assert_eq!(transport_to(rank, 0), transport);
    }

    let key: Vec<u8> = ranks[0].ask(Order::Expose(8));
    for rank in &mut ranks {
        rank.ask::<()>(Order::Attach(key.clone()));
    }
    let olds = all::<Vec<u64>>(&mut ranks, |_| Order::Count(EACH));
    let mut olds: Vec<u64> = olds.into_iter().flatten().collect();
    olds.sort_unstable();
    assert!(olds.into_iter().eq(0..8 * EACH), "a value was seen twice");
    assert_eq!(ranks[0].ask::<u64>(Order::Load), 8 * EACH);
}

#[test]
fn fetch_adds_over_shm_and_tcp_sum_exactly() {
    count_over_shm_and("tcp");
}

#[test]
fn fetch_adds_over_shm_and_ucx_sum_exactly() {
    count_over_shm_and("ucx");
}

#[test]
fn fetch_adds_over_shm_and_ofi_sum_exactly() {
    count_over_shm_and("ofi");
}
