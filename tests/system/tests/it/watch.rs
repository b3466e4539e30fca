//! A watch connection that is reset while the peer computes.

use std::thread::sleep;
use std::time::Duration;

use mca_system::rig::Rig;
use mca_system::{Order, Outcome};

use crate::{installed, launcher};

fn one_message(to: &[u32], from: &[u32]) -> Order {
    Order::Exchange {
        to: to.into(),
        from: from.into(),
        lens: vec![8],
        rounds: 1,
    }
}

fn outlives_resets_and_still_hears_of_a_death(transport: &str) {
    let Some(rig) = installed(transport)
        .then(|| Rig::new(["1gbit"; 2]))
        .flatten()
    else {
        return;
    };
    let mut ranks = rig.job(&launcher().with(&[
        ("transport", transport),
        ("transport_ofi_provider_include", "tcp"),
        ("transport_tcp_if_include", "eth0"),
        ("transport_tcp_port_min_v4", "7000"),
    ]));
    for _ in 0..2 {
        rig.exchange(&mut ranks, (&[8], 50), 0, || {});
        sleep(Duration::from_millis(200));
        ranks[1].suspend();
        ranks[0].tell(&one_message(&[], &[1]));
        // The other end gets a reset, as from a firewall.
        let kill = ["-KHtn", "sport", "7000", "or", "dport", "7000"];
        let killed = rig.hosts[1].command("ss").args(kill).output().unwrap();
        if killed.stdout.is_empty() {
            return mca_testkit::missing("a kernel that lets `ss -K` close sockets");
        }
        sleep(Duration::from_secs(3));
        ranks[1].resume();
        ranks[1].ask::<Outcome>(one_message(&[0], &[]));
        assert_eq!(ranks[0].answer::<Outcome>().unwrap().failures, []);
    }
    ranks[0].tell(&one_message(&[], &[1]));
    ranks[1].kill();
    assert_eq!(ranks[0].answer::<Outcome>().unwrap().lost(), [1]);
}

#[test]
fn on_ucx() {
    outlives_resets_and_still_hears_of_a_death("ucx");
}

#[test]
fn on_ofi() {
    outlives_resets_and_still_hears_of_a_death("ofi");
}
