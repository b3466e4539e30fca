//! What must hold on any machine and in any job. `PROPTEST_CASES` asks for a longer run.

use std::sync::LazyLock;

use mca_core::job::{Card, agree, check, route};
use mca_core::machine::{Fabric, Nic, Process};
use mca_core::param::{Params, Registry, Sources};
use mca_core::select::Peers;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::jobs::sample_card;
use crate::world::*;

const PROVIDERS: &str = "shm tcp verbs ucx ofi";

/// Resolving parameters is the slow part, so it is done once for each of these.
static SITES: LazyLock<(Vec<Site>, Params)> = LazyLock::new(|| {
    let all = [
        "",
        "nic_exclude=n0,n2 max_rndv_lanes=3",
        "transport=tcp,shm max_lanes=2",
        "transport=^ucx,shm nic_policy=modulo",
        "addr_family=ipv6",
        "transport=ofi,shm min_bandwidth=20Gb/s",
        "transport=shm",
    ];
    let site = |pairs| Site::with(machine("", []), &mocks(PROVIDERS), &settings(pairs));
    (
        all.map(site).into(),
        Sources::none().resolve(&Registry::new()).unwrap(),
    )
});

fn site(settings: usize, name: &str, nics: Vec<Nic>) -> Site {
    SITES.0[settings].on(machine(name, nics), &mocks(PROVIDERS), &SITES.1)
}

/// Addresses come from so few subnets and numbers that hosts often clash or miss each other.
fn nic() -> impl Strategy<Value = Nic> {
    let fabric = select(vec![
        Fabric::Ethernet,
        Fabric::Ethernet,
        Fabric::Roce,
        Fabric::InfiniBand,
        Fabric::Efa,
    ]);
    let address = (0..3, 1..12, select(vec![16, 24, 32]), 0..4usize);
    let route = select(vec![
        "",
        "",
        "0.0.0.0/0",
        "10.0.0.0/8",
        "10.1.0.0/16",
        "::/0",
    ]);
    let place = (
        select(vec!["", "0-15", "16-31", "0-3"]),
        select(vec![0, 1, 25, 100]),
        0..8,
    );
    (fabric, address, route, place).prop_map(
        |(fabric, (subnet, n, prefix, families), route, (cpus, rate, quirk))| {
            let (v4, v6) = (
                format!("10.{subnet}.0.{n}/{prefix}"),
                format!("fd00:{subnet}::{n}/64"),
            );
            let addresses = [v4.clone(), v4.clone(), v6.clone(), format!("{v6} {v4}")];
            let mut nic = Nic::rdma("", 1, fabric)
                .at(&addresses[families])
                .beside(cpus)
                .gigabits(rate);
            nic.is_virtual = quirk == 0;
            nic = if quirk == 1 { nic.down() } else { nic };
            if route.is_empty() {
                nic
            } else {
                nic.routed(route)
            }
        },
    )
}

fn nics() -> impl Strategy<Value = Vec<Nic>> {
    prop::collection::vec(nic(), 0..6).prop_map(|mut nics| {
        for (n, nic) in nics.iter_mut().enumerate() {
            (nic.name, nic.interface) = (format!("n{n}"), Some(format!("n{n}")));
            nic.rdma = nic.rdma.take().filter(|_| nic.fabric != Fabric::Ethernet);
        }
        nics
    })
}

fn process() -> impl Strategy<Value = Process> {
    (select(vec!["", "0", "8", "20", "15-16"]), 0..4u32)
        .prop_map(|(cpus, rank)| on_cpus(cpus, rank))
}

/// Up to four hosts, and ranks on them with their own settings and `/dev/shm` mounts.
fn ranks() -> impl Strategy<Value = Vec<(Site, Process)>> {
    let settings = prop_oneof![3 => Just(0), 1 => 0..7usize];
    let rank = (
        any::<Index>(),
        settings,
        process(),
        prop::bool::weighted(0.2),
    );
    (
        prop::collection::vec(nics(), 1..5),
        prop::collection::vec(rank, 2..7),
    )
        .prop_map(|(hosts, ranks)| {
            let rank = |(host, settings, process, own_mount): (Index, _, _, bool)| {
                let host = host.index(hosts.len());
                let mut site = site(settings, &format!("host{host}"), hosts[host].clone());
                site.machine.memory_id += &own_mount.to_string();
                (site, process)
            };
            ranks.into_iter().map(rank).collect()
        })
}

fn borrowed(ranks: &[(Site, Process)]) -> Vec<(&Site, Process)> {
    ranks
        .iter()
        .map(|(site, process)| (site, process.clone()))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_order_of_devices_and_addresses_never_matters(
        (nics, mut shuffled) in nics().prop_flat_map(|nics| (Just(nics.clone()), Just(nics).prop_shuffle())),
        settings in 0..7usize,
        process in process(),
    ) {
        shuffled.iter_mut().for_each(|nic| nic.addresses.reverse());
        let (a, mut b) = (site(settings, "ash", nics), site(settings, "ash", shuffled));
        b.offers.values_mut().for_each(|offers| offers.offers.reverse());
        prop_assert_eq!(a.choose_for(&process), b.choose_for(&process));
        prop_assert_eq!(a.introduction(0, &process), b.introduction(0, &process));
    }

    #[test]
    fn an_excluded_device_is_never_chosen_or_opened(nics in nics(), process in process()) {
        let site = site(1, "ash", nics);
        let host = site.host().unwrap();
        let mut used: Vec<_> = site.introduction(0, &process).ports().iter().map(|port| port.nic.clone()).collect();
        for choice in [Peers::OtherHosts, Peers::ThisHost].into_iter().flat_map(|peers| host.choose(&process, peers)) {
            let nics = choice.lanes().iter().map(|lane| &lane.nic).chain(choice.usable()).chain(choice.ip_interfaces());
            used.extend(nics.map(|nic| nic.name.clone()));
        }
        prop_assert!(!used.iter().any(|nic| nic == "n0" || nic == "n2"));
    }

    #[test]
    fn every_candidate_is_chosen_or_has_one_reason(nics in nics(), settings in 0..2usize, process in process()) {
        let site = site(settings, "ash", nics);
        let result = site.choose_for(&process);
        let rejected: Vec<_> = match &result {
            Ok(choice) => choice.rejected().collect(),
            Err(error) => error.rejected().iter().collect(),
        };
        prop_assert!(rejected.iter().all(|lost| !lost.detail.is_empty()));
        for (transport, offers) in &site.offers {
            let lanes = result.iter().flat_map(|choice| choice.lanes()).filter(|lane| lane.transport == *transport);
            let used = offers.offers.iter().filter(|offer| lanes.clone().any(|lane| lane.nic.offer == **offer));
            let lost = rejected.iter().filter(|lost| lost.transport == *transport);
            prop_assert_eq!(used.count() + lost.count(), offers.offers.len().max(1));
        }
    }

    #[test]
    fn classes_give_the_verdict_that_every_pair_would(ranks in ranks()) {
        let cards = introductions(&borrowed(&ranks));
        let all_talk = cards.iter().all(|a| cards.iter().all(|b| route(a, b, None).is_ok()));
        let verdict = agree(&cards);
        prop_assert_eq!(verdict.is_ok(), all_talk);
        if let Err(error) = verdict && let &[a, b] = error.ranks() {
            prop_assert!(route(&cards[a], &cards[b], None).is_err());
        }
    }

    #[test]
    fn what_ranks_open_joins_every_pair_alike_at_both_ends(ranks in ranks()) {
        let Ok(job) = Job::of_ranks(&borrowed(&ranks)) else { return Ok(()) };
        let introductions = introductions(&borrowed(&ranks));
        for (a, b) in (0..ranks.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let (there, mut back) = (job.route(a, b), job.route(b, a));
            back.lanes.iter_mut().chain(&mut back.standbys).for_each(|lane| (lane.local, lane.remote) = (lane.remote, lane.local));
            prop_assert_eq!(&there, &back);
            let all = [&there.lanes[..], &there.standbys].concat();
            for (i, lane) in all.iter().enumerate() {
                prop_assert!(all[..i].iter().all(|other| other.local != lane.local && other.remote != lane.remote));
            }
            // Opening less than everything must cost no pair its fabric.
            let possible = route(&introductions[a], &introductions[b], job.family).unwrap();
            prop_assert_eq!(there.degraded.is_some(), possible.degraded.is_some());
        }
    }

    #[test]
    fn the_nic_that_a_rank_logs_is_open_and_so_are_its_other_lanes(ranks in ranks()) {
        let Ok(job) = Job::of_ranks(&borrowed(&ranks)) else { return Ok(()) };
        for (card, choice) in job.cards.iter().zip(&job.choices) {
            let open = card.ports().iter().filter(|port| port.is_chosen());
            let open: Vec<_> = open.map(|port| (&*port.transport, &port.nic, port.address)).collect();
            let mut lanes: Vec<_> = choice.lanes().iter().map(|lane| (&*lane.transport, &lane.nic.name, lane.nic.offer.address)).collect();
            lanes.retain(|lane| !open.contains(lane));
            prop_assert_eq!(lanes, []);
        }
    }

    #[test]
    fn a_check_and_a_job_choose_the_same_ports(hosts in prop::collection::vec(nics(), 2..4), settings in 0..6usize) {
        let sites = hosts.into_iter().enumerate().map(|(n, nics)| site(settings, &format!("host{n}"), nics));
        let sites: Vec<_> = sites.collect();
        let mut process = Process::default();
        process.local_size = Some(1);
        let ranks: Vec<_> = sites.iter().map(|site| (site, process.clone())).collect();
        let check = check(&sites[0].selector, &Vec::from_iter(sites.iter().map(|site| (&site.machine, &site.offers))));
        let job = Job::of_ranks(&ranks);
        prop_assert_eq!(job.is_ok(), check.problems.is_empty());
        for (checked, joined) in check.hosts.iter().zip(job.iter().flat_map(|job| &job.choices)) {
            prop_assert_eq!(checked.as_ref(), Ok(joined));
        }
    }

    /// `exec` knows no peer's addresses, so these are hosts on which every network joins both.
    #[test]
    fn a_plan_and_a_job_and_a_lone_process_choose_the_same_ports(
        nics in nics(),
        bindings in prop::collection::vec(process(), 1..5),
    ) {
        let sites = [1, 2].map(|host| {
            let readdress = |(n, nic): (usize, &Nic)| nic.clone().at(&format!("10.{n}.0.{host}/24"));
            site(0, &format!("host{host}"), nics.iter().enumerate().map(readdress).collect())
        });
        let mut bindings = bindings;
        let count = bindings.len() as u32;
        (0..).zip(&mut bindings).for_each(|(rank, it)| (it.local_rank, it.local_size) = (rank, Some(count)));
        let Ok(plan) = sites[0].choices(&bindings) else { return Ok(()) };
        let ranks = sites.iter().flat_map(|site| bindings.iter().map(move |it| (site, it.clone())));
        let job = Job::of_ranks(&Vec::from_iter(ranks)).unwrap();
        for (rank, planned) in plan.iter().enumerate() {
            prop_assert_eq!(planned.lanes(), job.choices[rank].lanes());
            let used = job.route(rank, rank + plan.len()).lanes[0].local;
            prop_assert_eq!(&job.cards[rank].ports()[used].nic, &planned.nic().name);
            // Alone it cannot know how its neighbours are bound, unless that is as it is.
            if bindings.iter().all(|it| it.cpus == bindings[0].cpus) {
                prop_assert_eq!(sites[0].choose_for(&bindings[rank]).unwrap().nic().clone(), planned.nic().clone());
            }
        }
    }

    #[test]
    fn a_forged_card_is_refused_or_harmless(edits in prop::collection::vec((any::<Index>(), any::<u8>(), 0..4), 1..6)) {
        static CARD: LazyLock<Card> = LazyLock::new(sample_card);
        let mut bytes = CARD.to_bytes();
        bytes.truncate(bytes.len() - 4);
        for (at, byte, edit) in edits {
            let at = 5 + at.index(bytes.len() - 5);
            match edit {
                0 => bytes.insert(at, byte),
                1 => _ = bytes.remove(at),
                2 => bytes[at] = byte % 4,
                _ => bytes[at] = byte,
            }
        }
        // With a right checksum, the damage reaches the parser and all that reads a card.
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        if let Ok(forged) = Card::from_bytes(&bytes) {
            prop_assert_eq!(&Card::from_bytes(&forged.to_bytes()).unwrap(), &forged);
            let lanes = route(&CARD, &forged, None).map(|route| route.lanes).unwrap_or_default();
            prop_assert!(lanes.iter().all(|lane| lane.remote < forged.ports().len()));
            _ = agree(&[CARD.clone(), forged]);
        }
    }
}

#[test]
fn the_order_of_plugins_never_matters() {
    let mut providers = mocks("ucx ofi verbs direct tcp");
    providers.iter_mut().for_each(|mock| mock.priority = 50);
    let ash = machine("ash", [ib("rd0"), eth("eth0", "10.20.0.1/24")]);
    let first = Site::with(ash.clone(), &providers, &Sources::none()).choose();
    for turn in 0..2 * providers.len() {
        providers.rotate_left(1);
        providers.swap(0, turn % 3);
        assert_eq!(
            Site::with(ash.clone(), &providers, &Sources::none()).choose(),
            first
        );
    }
}
