//! The paths that a pair keeps for when its lanes fail.

use mca_core::machine::Nic;

use crate::world::*;

fn standbys(a: &Site, b: &Site) -> Vec<String> {
    let job = Job::of(&[a, b]).unwrap();
    let mut route = job.route(0, 1);
    route.lanes = route.standbys.clone();
    described(&job.cards[0], &job.cards[1], &route)
}

fn between_hosts(nics: impl Fn(u8) -> Vec<Nic>, pairs: &str) -> Vec<String> {
    let [ash, elm] =
        [("ash", 1), ("elm", 2)].map(|(name, n)| Site::new(machine(name, nics(n)), pairs));
    standbys(&ash, &elm)
}

fn wire(net: u8, host: u8, gigabits: u64) -> Nic {
    eth(&format!("eth{net}"), &format!("10.{net}.0.{host}/24")).gigabits(gigabits)
}

#[test]
fn a_slower_network_stands_by_unless_a_setting_forbids_it() {
    let nics = |n| vec![wire(0, n, 1), wire(1, n, 100)];
    assert_eq!(between_hosts(nics, ""), ["tcp eth0-eth0"]);
    for pairs in [
        "max_standby_lanes=0",
        "nic_exclude=eth0",
        "min_bandwidth=10Gb/s",
    ] {
        assert!(between_hosts(nics, pairs).is_empty(), "{pairs}");
    }
}

#[test]
fn sockets_stand_by_for_rdma_unless_that_is_required() {
    let nics = |n| vec![ib("rd0"), wire(0, n, 10)];
    assert_eq!(between_hosts(nics, ""), ["tcp eth0-eth0"]);
    assert!(between_hosts(nics, "require=rdma").is_empty());
}

#[test]
fn each_kind_of_network_stands_by_before_a_second_of_one_kind() {
    let nics = |n| vec![ib("rd0"), wire(0, n, 1), wire(1, n, 100), wire(2, n, 100)];
    let kept = between_hosts(nics, "max_standby_lanes=2");
    assert_eq!(kept, ["tcp eth1-eth1", "tcp eth0-eth0"]);
}

#[test]
fn on_one_host_loopback_stands_by_for_rdma_alone() {
    let site = || Site::new(machine("ash", [ib("rd0"), wire(0, 1, 10)]), "");
    let (own, mut container) = (site(), site());
    assert!(standbys(&own, &container).is_empty());
    container.machine.memory_id = "another mount".into();
    assert_eq!(standbys(&own, &container), ["tcp lo-lo"]);
}
