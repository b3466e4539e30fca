//! Jobs over several hosts, each a network namespace.

use std::net::IpAddr;

use mca_system::{Order, Process, Switch, all, bytes_sent, connect, with_private_memory};
use mca_testkit::Namespace;

use crate::{LENS, launcher, transport_to};

/// One rank with no settings on each host, all able to talk.
#[track_caller]
fn working_job(hosts: &[&Namespace]) -> Vec<Process> {
    let mut ranks: Vec<_> = hosts
        .iter()
        .map(|host| launcher().on(host).start())
        .collect();
    connect(&mut ranks);
    Process::all_to_all(&mut ranks, LENS);
    ranks
}

fn addresses_to(rank: &mut Process, peer: u32) -> Vec<IpAddr> {
    let lanes = rank.lanes(peer);
    lanes.iter().map(|lane| lane.address.unwrap()).collect()
}

#[test]
fn thirty_two_ranks_use_shm_inside_eight_hosts_and_tcp_between() {
    let Some(switch) = Switch::new() else { return };
    let host = |n: u32| {
        let (v6, v4) = (format!("fd00:20::{n}/64"), format!("10.20.0.{n}/24"));
        switch.host(&[&*v6, &*v4][n as usize % 2..])
    };
    let hosts: Vec<Namespace> = (1..=8).map(host).collect();
    let folder = tempfile::tempdir().unwrap();
    let mut ranks: Vec<Process> = (0..32)
        .map(|rank| {
            crate::agreement::joining(folder.path(), rank, 32)
                .on(&hosts[rank % 8])
                .start()
        })
        .collect();
    let joined = all::<u32>(&mut ranks, |_| Order::Join);
    assert_eq!(joined, (0..32).collect::<Vec<u32>>());

    let lens = [8, 3_000, 100_000];
    Process::all_to_all(&mut ranks, &lens);

    for (index, rank) in (0..).zip(&mut ranks) {
        for peer in (0..32).filter(|&peer| peer != index) {
            if peer % 8 == index % 8 {
                assert_eq!(transport_to(rank, peer), "shm");
            } else {
                assert_eq!(transport_to(rank, peer), "tcp");
                assert!(addresses_to(rank, peer).iter().all(IpAddr::is_ipv4));
            }
        }
    }
    let each = lens.iter().sum::<usize>() as u64;
    for host in &hosts {
        assert!(bytes_sent(host, "eth0") >= 4 * 28 * each);
        assert!(bytes_sent(host, "lo") < each, "neighbours used sockets");
    }
    all::<()>(&mut ranks, |_| Order::Close);
}

#[test]
fn an_address_that_both_hosts_hold_is_not_used() {
    let Some(router) = Namespace::new() else {
        return;
    };
    router.run("echo 1 > /proc/sys/net/ipv4/ip_forward");
    let hosts = [20, 21].map(|net| {
        let (host, port) = (Namespace::new().unwrap(), format!("to{net}"));
        // First by index and by name, and in one subnet with its twin, unlike eth0.
        host.join("brx0", &host, "guest0");
        host.address("brx0", "172.30.0.1/16");
        host.join("eth0", &router, &port);
        host.address("eth0", &format!("10.{net}.0.1/24"));
        router.address(&port, &format!("10.{net}.0.254/24"));
        host.run(&format!("ip route add default via 10.{net}.0.254"));
        host
    });
    let mut ranks = working_job(&[&hosts[0], &hosts[1]]);
    for (rank, peer) in ranks.iter_mut().zip([1, 0]) {
        let lanes = rank.lanes(peer);
        assert!(lanes.iter().all(|lane| lane.nic == "eth0"), "{lanes:?}");
    }
}

#[test]
fn hosts_agree_on_a_family_whatever_order_their_addresses_have() {
    let Some(switch) = Switch::new() else { return };
    let ash = switch.host(&["10.20.0.1/24", "fd00:20::1/64"]);
    let elm = switch.host(&["fd00:20::2/64", "10.20.0.2/24"]);
    let oak = switch.host(&["fd00:20::3/64"]);

    let mut pair = working_job(&[&ash, &elm]);
    assert!(addresses_to(&mut pair[0], 1).iter().all(IpAddr::is_ipv4));
    assert!(addresses_to(&mut pair[1], 0).iter().all(IpAddr::is_ipv4));

    let mut three = working_job(&[&ash, &elm, &oak]);
    for (rank, peer) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0)] {
        assert!(
            addresses_to(&mut three[rank], peer)
                .iter()
                .all(IpAddr::is_ipv6)
        );
    }
}

#[test]
fn a_peer_added_later_takes_a_family_that_the_pair_shares() {
    let Some(switch) = Switch::new() else { return };
    let ash = switch.host(&["10.20.0.1/24", "fd00:20::1/64"]);
    let yew = switch.host(&["10.20.0.4/24"]);
    let oak = switch.host(&["fd00:20::3/64"]);
    let mut ranks = [&ash, &yew, &oak].map(|host| launcher().on(host).start());
    let cards = ranks
        .each_mut()
        .map(|rank| rank.ask::<Vec<u8>>(Order::Open));
    for rank in &mut ranks[..2] {
        rank.ask::<()>(Order::AddJob(cards[..2].to_vec()));
    }
    assert_eq!(ranks[0].ask::<u32>(Order::AddPeer(cards[2].clone())), 2);
    assert_eq!(ranks[2].ask::<u32>(Order::AddPeer(cards[0].clone())), 0);
    ranks[1].tell(&Order::AddPeer(cards[2].clone()));
    ranks[1].answer::<u32>().unwrap_err();

    let peers = [vec![1, 2], vec![0], vec![0]];
    let order = |rank: u32| Order::exchange(peers[rank as usize].clone(), LENS);
    for outcome in all::<mca_system::Outcome>(&mut ranks, order) {
        assert_eq!(outcome.failures, []);
    }
    assert!(addresses_to(&mut ranks[0], 1).iter().all(IpAddr::is_ipv4));
    assert!(addresses_to(&mut ranks[0], 2).iter().all(IpAddr::is_ipv6));
}

#[test]
fn planes_pair_by_subnet_and_not_by_name() {
    let Some(ash) = Namespace::new() else { return };
    let elm = Namespace::new().unwrap();
    for (here, there, net) in [("fab0", "fab1", 40), ("fab1", "fab0", 41)] {
        ash.join(here, &elm, there);
        ash.address(here, &format!("10.{net}.0.1/16"));
        elm.address(there, &format!("10.{net}.0.2/16"));
    }
    let mut ranks = working_job(&[&ash, &elm]);
    assert_ne!(ranks[0].lanes(1)[0].nic, ranks[1].lanes(0)[0].nic);
}

#[test]
fn shared_memory_follows_the_mount_and_not_the_host_name() {
    with_private_memory(|| {
        let Some(host) = Namespace::new() else { return };
        let start = |prepare: &str| {
            let script = format!("{prepare}; exec \"$@\"");
            let wrapper = ["unshare", "--mount", "--uts", "sh", "-ec", &script, "sh"];
            launcher().on(&host).under(&wrapper).start()
        };
        let mut ranks = [
            "echo ash > /proc/sys/kernel/hostname",
            "echo ash > /proc/sys/kernel/hostname; mount -t tmpfs other /dev/shm",
            "echo fir > /proc/sys/kernel/hostname",
        ]
        .map(start);
        connect(&mut ranks);
        Process::all_to_all(&mut ranks, LENS);
        assert_eq!(transport_to(&mut ranks[0], 1), "tcp");
        assert_eq!(transport_to(&mut ranks[0], 2), "shm");
    });
}

#[test]
fn neighbours_in_different_process_namespaces_still_talk() {
    let Some(host) = Namespace::new() else { return };
    // Both are process 1, so a copy by process id would reach the wrong memory.
    let contained = launcher()
        .on(&host)
        .under(&["unshare", "--pid", "--kill-child"]);
    Process::all_to_all(&mut contained.job(2), LENS);
}

#[test]
fn hosts_whose_only_routable_address_is_on_lo_talk_over_their_uplinks() {
    let (Some(ash), Some(elm)) = (Namespace::new(), Namespace::new()) else {
        return;
    };
    ash.join("up0", &elm, "up0");
    for (host, own, other) in [(&ash, 1, 2), (&elm, 2, 1)] {
        host.address("up0", &format!("fe80::{own}/64"));
        host.run(&format!(
            "ip address add 10.9.0.{own}/32 dev lo; ip route add 10.9.0.0/24 via inet6 fe80::{other} dev up0"
        ));
    }
    let mut ranks = working_job(&[&ash, &elm]);
    assert_eq!(
        addresses_to(&mut ranks[0], 1),
        [IpAddr::from([10, 9, 0, 1])]
    );
}
