//! Grouping, scheduling and diagnosis, on made-up clusters.

mod model;

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::{End, State};
use super::diagnosis::speed;
use super::networks;
use super::schedule::{self, MOST_FOR_ALL_PAIRS, PARTNERS};
use super::survey::Trial;
use model::{FAULTS, Fault, Model, port};

fn end(host: usize, port: usize) -> End {
    End { host, port }
}

#[test]
fn rounds_are_disjoint_and_reach_every_port_in_both_directions() {
    for hosts in (2..=40).chain([255, 1000]) {
        let model = Model::new(hosts, 2);
        let talks = |a, b| model.talks(a, b);
        let links = schedule::links(&networks::group(&model.cluster, &talks), &talks);
        let pairs = BTreeSet::from_iter(links.iter().map(|link| (link.from, link.to)));
        assert_eq!(pairs.len(), links.len(), "{hosts} hosts");
        assert!(
            pairs
                .iter()
                .all(|&(a, b)| a.port == b.port && pairs.contains(&(b, a)))
        );

        let mut partners = BTreeMap::<_, usize>::new();
        links
            .iter()
            .for_each(|link| *partners.entry(link.from).or_default() += 1);
        let (least, most) = match hosts {
            ..=MOST_FOR_ALL_PAIRS => (hosts - 1, hosts - 1),
            _ => (PARTNERS - 1, PARTNERS),
        };
        assert_eq!(partners.len(), 2 * hosts);
        assert!(
            partners
                .values()
                .all(|count| (least..=most).contains(count)),
            "{hosts} hosts"
        );

        let rounds = schedule::disjoint(&links, usize::MAX);
        assert_eq!(rounds.concat().len(), links.len());
        assert!(
            rounds.len() <= 2 * 2 * (most + 1),
            "{hosts} hosts: {} rounds",
            rounds.len()
        );
        for round in rounds {
            let busy =
                BTreeSet::from_iter(round.iter().flat_map(|link| [link.from.host, link.to.host]));
            assert_eq!(busy.len(), 2 * round.len());
        }
        assert_eq!(schedule::by_port(&links).len(), 2);
    }
}

#[test]
fn faults_planted_at_random_are_named_through_noise_and_nothing_else_is() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model = Model::new(random.usize(3..40), random.usize(1..4));
        model.seed = seed;
        // It takes two sound hosts to tell who is at fault.
        let count = random.usize(..=3.min(model.cluster.hosts.len() - 2));
        let mut hosts = Vec::from_iter(0..model.cluster.hosts.len());
        random.shuffle(&mut hosts);
        let mut expected = Vec::new();
        for &host in &hosts[..count] {
            let port = random.usize(..model.cluster.hosts[host].ports.len());
            let (fault, kind) = FAULTS[random.usize(..FAULTS.len())];
            model.faults.insert(end(host, port), fault);
            expected.push(format!("{kind} n{host} eth{port}"));
        }
        expected.sort();
        assert_eq!(
            model.run().named,
            expected,
            "seed {seed}: {:?}",
            model.faults
        );
    }
}

#[test]
fn a_thousand_hosts_take_few_rounds_and_a_dead_rack_is_not_blamed_on_its_partners() {
    let mut model = Model::new(1000, 2);
    model
        .faults
        .extend((400..432).map(|host| (end(host, 1), Fault::Dead)));
    model.faults.insert(end(777, 0), Fault::SlowIn);
    let seen = model.run();
    let mut expected = vec!["slow n777 eth0".to_owned()];
    expected.extend((400..432).map(|host| format!("unreachable n{host} eth1")));
    assert_eq!(seen.named, expected);
    assert!(seen.rounds <= 80, "{}", seen.rounds);
    assert!(
        seen.text.contains("1000 ports, 6000 links sampled"),
        "{}",
        seen.text
    );
}

#[test]
fn hosts_that_grow_busy_in_mid_run_are_not_called_slow() {
    let mut model = Model::new(5, 1);
    model.load = |trial, link| match trial {
        Trial::Speed if link.to.host != 2 => 1,
        _ => 4,
    };
    assert_eq!(model.run().named, [""; 0]);
}

#[test]
fn a_slow_port_is_described_by_its_direction_and_its_own_network() {
    let mut model = Model::new(5, 2);
    model.faults.insert(end(3, 1), Fault::SlowIn);
    let seen = model.run();
    let line = "into n3 on eth1: 100 MB/s, against a median of 1.0 GB/s, for 4 of 4 hosts";
    assert!(seen.text.contains(line), "{}", seen.text);
    assert_eq!(
        [24_400_000, 999_900_000, 1_140_000_000].map(speed),
        ["24 MB/s", "1.0 GB/s", "1.1 GB/s"]
    );
}

#[test]
fn a_slower_card_is_a_fault_and_a_few_faster_ones_are_not() {
    let mut model = Model::new(5, 1);
    for host in 0..3 {
        model.port(host, 0).rate = Some(25_000_000_000);
    }
    let seen = model.run();
    assert_eq!(seen.named, ["slow n3 eth0", "slow n4 eth0"]);
    assert!(
        seen.text.contains("runs at 800 Mb/s, not 25 Gb/s"),
        "{}",
        seen.text
    );
    model.port(2, 0).rate = model.port(3, 0).rate;
    assert_eq!(model.run().named, [""; 0]);
}

#[test]
fn the_only_port_that_states_a_rate_does_not_speak_for_its_network() {
    let mut model = Model::new(3, 1);
    assert!(model.run().text.contains("800 Mb/s"));
    (0..2).for_each(|host| model.port(host, 0).rate = None);
    assert!(!model.run().text.contains("800 Mb/s"));
}

#[test]
fn two_hosts_name_the_side_that_they_can_and_else_both_ends() {
    for (fault, expected) in [
        (Fault::Walled, &["one_way n1 eth1"][..]),
        (Fault::SlowIn, &["slow n1 eth1"]),
        (Fault::Dead, &["unreachable n0 eth1", "unreachable n1 eth1"]),
        (Fault::Narrow, &["mtu n0 eth1", "mtu n1 eth1"]),
    ] {
        let mut model = Model::new(2, 2);
        model.faults.insert(end(1, 1), fault);
        let seen = model.run();
        assert_eq!(seen.named, expected);
        assert!(
            seen.text.contains("either end") || seen.text.contains("may also lie at n0"),
            "{}",
            seen.text
        );
    }
}

#[test]
fn a_dead_network_is_one_line_that_names_all_its_ports() {
    let mut model = Model::new(4, 2);
    model
        .faults
        .extend((0..4).map(|host| (end(host, 0), Fault::Dead)));
    let seen = model.run();
    assert_eq!(
        seen.named,
        [0, 1, 2, 3].map(|host| format!("unreachable n{host} eth0"))
    );
    assert_eq!(seen.text.matches("unreachable").count(), 1, "{}", seen.text);
}

#[test]
fn ports_are_grouped_by_where_they_lead_and_not_by_name() {
    let mut model = Model::new(4, 2);
    model.cluster.hosts[1].ports = vec![
        port("eth0", "10.1.0.2/16", 8),
        port("eth1", "10.0.0.2/16", 0),
    ];
    model.cluster.hosts[1].ports[1].rate = model.port(0, 0).rate;
    model.cluster.hosts[2]
        .ports
        .push(port("ens9", "10.1.9.9/16", 8));
    model
        .faults
        .extend([(end(1, 0), Fault::Narrow), (end(2, 2), Fault::Walled)]);
    assert_eq!(model.run().named, ["mtu n1 eth0", "one_way n2 ens9"]);
}

#[test]
fn routed_rails_stay_apart_though_every_port_reaches_every_other() {
    let mut model = Model::new(5, 0);
    model.is_routed = true;
    for (number, host) in model.cluster.hosts.iter_mut().enumerate() {
        let rail = |rail| {
            port(
                &format!("rail{rail}"),
                &format!("10.{rail}.{number}.0/31"),
                8,
            )
        };
        host.ports = (0..3).map(rail).collect();
    }
    model.cluster.hosts[0].ports.remove(0);
    model.faults.insert(end(3, 2), Fault::SlowOut);
    let seen = model.run();
    assert_eq!(seen.named, ["slow n3 rail2", "unreachable n0 rail0"]);
    assert_eq!(
        seen.text.matches("5 ports, 20 links").count(),
        2,
        "{}",
        seen.text
    );
}

#[test]
fn a_port_that_is_down_missing_or_on_the_wrong_subnet_is_named() {
    type Damage = fn(&mut Model);
    let damages: [(usize, Damage, &str); 5] = [
        (
            5,
            |it| it.port(1, 1).state = State::Unusable("no link".into()),
            "no link",
        ),
        (
            2,
            |it| it.port(1, 1).state = State::Unusable("no link".into()),
            "no link",
        ),
        (5, |it| it.cluster.hosts[1].ports.truncate(1), "has no port"),
        (3, |it| it.cluster.hosts[1].ports.truncate(1), "has no port"),
        (
            5,
            |it| *it.port(1, 1) = port("eth1", "10.9.0.2/16", 8),
            "compare its address",
        ),
    ];
    for (hosts, damage, why) in damages {
        let mut model = Model::new(hosts, 2);
        damage(&mut model);
        let seen = model.run();
        assert_eq!(seen.named, ["unreachable n1 eth1"], "{}", seen.text);
        assert!(seen.text.contains(why), "{}", seen.text);
    }
}

#[test]
fn hosts_that_share_no_network_do_not_pass() {
    let mut model = Model::new(2, 1);
    *model.port(1, 0) = port("eth0", "10.9.0.2/16", 8);
    assert_eq!(
        model.run().named,
        ["unreachable n0 eth0", "unreachable n1 eth0"]
    );
}

#[test]
fn private_bridges_spare_ports_and_ports_left_out_are_no_fault() {
    let mut model = Model::new(4, 2);
    for (number, host) in model.cluster.hosts.iter_mut().enumerate() {
        let mut bridges = [
            port("docker0", "172.17.0.1/16", 8),
            port("br1", &format!("172.18.0.{number}/16"), 8),
        ];
        bridges.iter_mut().for_each(|bridge| bridge.is_inner = true);
        let mut spare = port("eth9", "10.9.0.1/16", 8);
        (spare.addresses, spare.state) = (Vec::new(), State::Unusable("no link".into()));
        host.ports.extend(bridges.into_iter().chain([spare]));
        model.faults.insert(end(number, 3), Fault::Dead);
    }
    model.port(0, 2).state = State::Unusable("no link".into());
    model.port(3, 1).state = State::LeftOut;
    let seen = model.run();
    assert_eq!(seen.named, [""; 0]);
    assert!(
        seen.text
            .contains("docker0 on n1, n2, n3: it leads to no other host"),
        "{}",
        seen.text
    );
}

#[test]
fn three_hosts_cabled_in_pairs_lack_nothing() {
    let mut model = Model::new(3, 0);
    for (number, host) in model.cluster.hosts.iter_mut().enumerate() {
        let (next, own) = (
            format!("10.{}.0.1/24", (number + 1) % 3),
            format!("10.{number}.0.2/24"),
        );
        host.ports = vec![port("eth0", &next, 8), port("eth1", &own, 8)];
    }
    let seen = model.run();
    assert!(
        seen.text
            .ends_with("No problem in 6 links between 3 hosts\n"),
        "{}",
        seen.text
    );
}

#[test]
fn the_picture_has_each_host_as_text_and_a_cell_for_each_link() {
    let mut model = Model::new(4, 1);
    model.cluster.hosts[0].name = "a<b&c".to_owned();
    model.faults.insert(end(2, 0), Fault::Narrow);
    let picture = model.run().picture;
    assert_eq!(picture.matches(">a&lt;b&amp;c</text>").count(), 2);
    assert_eq!(
        picture.matches("alarm\" x").count(),
        3,
        "its row, its column and the finding"
    );
    assert_eq!(picture.matches(": MTU</title>").count(), 6);
    assert_eq!(picture.matches("B/s</title>").count(), 6);
}

#[test]
fn half_of_the_hosts_being_slow_does_not_set_the_pace() {
    let mut model = Model::new(4, 1);
    (model.faults).extend([2, 3].map(|host| (end(host, 0), Fault::SlowBothWays)));
    assert_eq!(model.run().named, ["slow n2 eth0", "slow n3 eth0"]);
}
