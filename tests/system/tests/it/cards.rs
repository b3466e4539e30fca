//! Cards that were spoilt on their way to a running job.

use mca_system::{Order, Process};

use crate::{LENS, local};

fn spoilt_cards_are_refused_and_the_job_goes_on(transport: &str) {
    let mut ranks = local(transport).job(2);
    Process::all_to_all(&mut ranks, &[8]);
    let mut newcomer = local(transport).start();
    let card: Vec<u8> = newcomer.ask(Order::Open);
    let mut refusal = |bytes: Vec<u8>| {
        ranks[0].tell(&Order::AddPeer(bytes));
        ranks[0].answer::<u32>().unwrap_err()
    };

    for at in (0..card.len()).step_by(3) {
        let mut flipped = card.clone();
        flipped[at] ^= 1 << (at % 8);
        for spoilt in [flipped, card[..at].to_vec()] {
            let error = refusal(spoilt);
            assert!(error.contains("card"), "{error}");
        }
    }
    let mut newer = card.clone();
    newer[4] += 1;
    let error = refusal(newer);
    assert!(
        error.contains(&format!("version {}", card[4] + 1)),
        "{error}"
    );

    Process::all_to_all(&mut ranks, LENS);
    assert_eq!(ranks[0].ask::<u32>(Order::AddPeer(card)), 2);
}

crate::on_tcp_and_shm!(spoilt_cards_are_refused_and_the_job_goes_on);
