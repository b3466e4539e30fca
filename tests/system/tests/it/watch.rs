//! A watch connection that a firewall resets or rejects.

use std::thread::sleep;
use std::time::{Duration, Instant};

use mca_system::rig::Rig;
use mca_system::{Order, Outcome, Process};
use mca_testkit::Namespace;

use crate::{installed, launcher};

fn one_message(to: &[u32], from: &[u32]) -> Order {
    Order::Exchange {
        to: to.into(),
        from: from.into(),
        lens: vec![8],
        rounds: 1,
    }
}

/// Two ranks whose watch is on port 7000.
fn job(transport: &str) -> Option<(Rig, [Process; 2])> {
    let rig = installed(transport).then(|| Rig::new(["1gbit"; 2]))??;
    let ranks = rig.job(&launcher().with(&[
        ("transport", transport),
        ("transport_ofi_provider_include", "tcp"),
        ("transport_tcp_if_include", "eth0"),
        ("transport_tcp_port_min_v4", "7000"),
    ]));
    Some((rig, ranks))
}

/// Whether `ss` lists an open watch connection. With `-K` it closes that, and the other end gets a reset.
fn ss(host: &Namespace, options: &[&str]) -> bool {
    let filter = "-Htn state established sport 7000 or dport 7000".split(' ');
    let listed = host.command("ss").args(options).args(filter).output();
    !listed.unwrap().stdout.is_empty()
}

const SOCKET_KILLING: &str = "a kernel that lets `ss -K` close sockets";

fn outlives_resets_and_still_hears_of_a_death(transport: &str) {
    let Some((rig, mut ranks)) = job(transport) else {
        return;
    };
    for _ in 0..2 {
        rig.exchange(&mut ranks, (&[8], 50), 0, || {});
        sleep(Duration::from_millis(200));
        ranks[1].suspend();
        ranks[0].tell(&one_message(&[], &[1]));
        if !ss(&rig.hosts[1], &["-K"]) {
            return mca_testkit::missing(SOCKET_KILLING);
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

#[test]
fn it_comes_back_after_a_firewall_has_rejected_it() {
    for (transport, answer) in [("ucx", "icmpx admin-prohibited"), ("ofi", "tcp reset")] {
        let Some((rig, mut ranks)) = job(transport) else {
            continue;
        };
        let mut talk = || {
            rig.exchange(&mut ranks, (&[8], 5), 0, || {});
            sleep(Duration::from_millis(100));
        };
        (0..3).for_each(|_| talk());
        for host in &rig.hosts {
            host.run(&format!(
                "nft 'add table inet f; add chain inet f in {{ type filter hook input priority 0; }}
                      add rule inet f in tcp dport 7000 tcp flags syn reject with {answer}'"
            ));
        }
        if !ss(&rig.hosts[1], &["-K"]) {
            return mca_testkit::missing(SOCKET_KILLING);
        }
        (0..20).for_each(|_| talk());
        assert!(!ss(&rig.hosts[0], &[]));
        (rig.hosts.iter()).for_each(|host| host.run("nft flush ruleset"));
        let start = Instant::now();
        while !ss(&rig.hosts[0], &[]) {
            assert!(start.elapsed().as_secs() < 90, "no watch on {transport}");
            talk();
        }
        (0..5).for_each(|_| talk());
        assert!(ss(&rig.hosts[0], &[]));
    }
}
