//! Addresses, interfaces and cut links, in network namespaces.

use std::fs::File;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

use mca_core::machine::Machine;
use mca_testkit::Namespace;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{End, Settings, introduce, machine, round_trip, until};

const CABLE: (&str, &str, &str) = ("fab0", "10.1.0.1/24", "10.1.0.2/24");

/// Sockets that this thread makes from now on belong to `host`.
fn enter(host: &Namespace) {
    let file = File::open(format!("/run/netns/{}", host.name())).unwrap();
    move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// Two hosts, with a cable between each pair of like-named interfaces.
fn cabled(cables: &[(&str, &str, &str)]) -> Option<[(Namespace, Machine); 2]> {
    let (ash, elm) = (Namespace::new()?, Namespace::new()?);
    for &(name, here, there) in cables {
        ash.join(name, &elm, name);
        ash.address(name, here);
        elm.address(name, there);
    }
    let here: Vec<_> = cables.iter().map(|it| (it.0, it.1)).collect();
    let there: Vec<_> = cables.iter().map(|it| (it.0, it.2)).collect();
    Some([(ash, machine(&here)), (elm, machine(&there))])
}

/// Two hosts with one cable, for a test that needs `program`.
pub(crate) fn hosts_with(program: &str) -> Option<[(Namespace, Machine); 2]> {
    mca_testkit::program(program)?;
    cabled(&[CABLE])
}

/// Leaves the thread on the first end's host, so that end must send first.
pub(crate) fn ends(
    hosts: &[(Namespace, Machine); 2],
    nic: usize,
    settings: Settings<'_>,
) -> (End, End) {
    let [b, a] = [1, 0].map(|side| {
        enter(&hosts[side].0);
        End::open(side as u64 + 1, &hosts[side].1, nic, settings).unwrap()
    });
    introduce(a, b)
}

fn bytes_sent(host: &Namespace, interface: &str) -> u64 {
    let file = format!("/sys/class/net/{interface}/statistics/tx_bytes");
    let output = host.command("cat").arg(file).output().unwrap();
    String::from_utf8_lossy(&output.stdout)
        .trim()
        .parse()
        .unwrap()
}

pub(crate) const CUT: &str = "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }'";

#[test]
fn every_kind_of_address_carries_frames_between_hosts_and_within_one() {
    for cables in [
        [
            ("fab0", "10.1.0.1/24", "10.1.0.2/24"),
            ("fab1", "10.2.0.1/24", "10.2.0.2/24"),
        ],
        [
            ("fab0", "fd01::1/64", "fd01::2/64"),
            ("fab1", "fd02::1/64", "fd02::2/64"),
        ],
        [
            ("fab0", "fe80::1/64", "fe80::2/64"),
            ("fab1", "fe80::3/64", "fe80::4/64"),
        ],
    ] {
        let Some(hosts) = cabled(&cables) else { return };
        let (mut a, mut b) = ends(&hosts, 1, &[]);
        round_trip(&mut a, &mut b);
        for nics in [[0, 0], [0, 1]] {
            let [a, b] = [0, 1].map(|id| End::open(id as u64, &hosts[0].1, nics[id], &[]).unwrap());
            let (mut a, mut b) = introduce(a, b);
            round_trip(&mut a, &mut b);
        }
    }
}

#[test]
fn two_nics_on_one_subnet_each_carry_their_own_lane_both_ways() {
    let cables = [
        ("fab0", "10.3.0.1/24", "10.3.0.3/24"),
        ("fab1", "10.3.0.2/24", "10.3.0.4/24"),
    ];
    let Some(hosts) = cabled(&cables) else { return };
    for (host, _) in &hosts {
        host.run("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 > $f; done");
    }
    let (mut a, mut b) = ends(&hosts, 1, &[]);
    round_trip(&mut a, &mut b);
    a.send(0, &[0; 50_000]);
    b.send(0, &[0; 50_000]);
    until(|| {
        a.poll();
        b.poll();
        a.numbers() == [7, 0] && b.numbers() == [7, 0]
    });
    for (host, _) in &hosts {
        assert!(bytes_sent(host, "fab1") > 50_000 && bytes_sent(host, "fab0") < 10_000);
    }
}

#[test]
fn links_take_the_ports_of_the_range_on_their_own_address_alone() {
    let Some(hosts) = cabled(&[CABLE]) else {
        return;
    };
    enter(&hosts[0].0);
    let range = [
        ("btl_tcp_port_min_v4", "7000"),
        ("btl_tcp_port_range_v4", "2"),
    ];
    let [first, second, third] = [1, 2, 3].map(|id| End::open(id, &hosts[0].1, 0, &range));
    let (first, second) = (first.unwrap(), second.unwrap());
    assert_eq!((first.port(), second.port()), (7000, 7001));
    let error = third.err().unwrap().to_string();
    assert!(
        error.contains("7000 to 7001") && error.contains("port_range_v4"),
        "{error}"
    );
    assert!(TcpStream::connect(first.loopback_address()).is_err());
}

#[test]
fn a_cut_link_fails_at_its_deadline() {
    let Some(hosts) = hosts_with("nft") else {
        return;
    };
    let limits = [
        ("transport_tcp_link_timeout", "1s"),
        ("transport_tcp_connect_timeout", "1s"),
    ];
    let (mut talking, mut b) = ends(&hosts, 0, &limits);
    let (mut connecting, _d) = ends(&hosts, 0, &limits);
    round_trip(&mut talking, &mut b);
    hosts[1].0.run(CUT);
    talking.send(0, b"");
    connecting.send(0, b"");
    assert!(
        talking
            .await_failure()
            .contains("transport_tcp_link_timeout")
    );
    assert!(
        connecting
            .await_failure()
            .contains("transport_tcp_connect_timeout")
    );
}

#[test]
fn the_deadline_to_connect_runs_on_the_ticks_that_follow_the_send() {
    let Some(hosts) = hosts_with("nft") else {
        return;
    };
    let (mut a, _b) = ends(&hosts, 0, &[]);
    hosts[1].0.run(CUT);
    a.poll();
    a.send(0, b"");
    for (seconds, has_failed) in [(1000, false), (1009, false), (1011, true)] {
        a.link.tick(Duration::from_secs(seconds));
        a.link.poll(&mut a.heard);
        assert_eq!(a.heard.failure.is_some(), has_failed, "at {seconds} s");
    }
}

#[test]
fn a_sender_too_busy_to_say_hello_in_time_connects_again() {
    let Some(hosts) = hosts_with("nft") else {
        return;
    };
    let (mut a, mut b) = ends(&hosts, 0, &[("transport_tcp_hello_timeout", "50ms")]);
    for round in 0..4 {
        // The first packet is lost, so the connection is made after the call has returned.
        hosts[1].0.run(CUT);
        if round == 0 {
            a.send(0, b"");
        }
        a.poll();
        hosts[1].0.run("nft delete table inet cut");
        until(|| {
            b.poll();
            let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
            let close_wait = |row: &str| row.split_whitespace().nth(3) == Some("08");
            table.lines().any(close_wait)
        });
    }
    until(|| {
        a.poll();
        b.poll();
        b.numbers() == [0]
    });
}
