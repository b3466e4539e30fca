//! `check`, `exec` and a job that joins name the same ports, on any machine.

use std::collections::BTreeSet;

use mca_core::job::{Lineup, agree};
use mca_core::machine::{Fabric, Gid, GidKind, Gpu, Launch, Nic, PortState, Route};
use mca_core::select::Selector;
use mca_runtime::{Context, Sources};
use mca_topo::Snapshot;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{Run, cluster_host, mca_info, save};

/// With a count of lanes set, `exec` hands on every lane.
const LANES: [&str; 2] = ["transport_max_rndv_lanes", "2"];
const UNBOUND: [&str; 2] = ["--cpus", "0-7"];
const GPUS: [&str; 2] = ["0000:a0:00.0", "0000:a1:00.0"];

/// A port's fabric, gigabits, package and state.
type Shape = (Fabric, u64, usize, PortState);

fn shape() -> impl Strategy<Value = Shape> {
    (
        select(vec![Fabric::InfiniBand, Fabric::Roce, Fabric::Ethernet]),
        select(vec![10, 100, 100, 200]),
        0..2usize,
        select(vec![
            PortState::Up,
            PortState::Up,
            PortState::Up,
            PortState::Down,
        ]),
    )
}

/// `exec` knows no peer's addresses, so routes join every port to every other.
fn host(number: u32, shapes: &[Shape]) -> Snapshot {
    let mut host = cluster_host(number);
    let machine = &mut host.machine;
    machine.nics.retain(|nic| nic.rdma.is_none());
    for (n, &(fabric, gigabits, package, state)) in shapes.iter().enumerate() {
        let mut nic = Nic::rdma(&format!("mlx5_{n}"), 1, fabric);
        let address = format!("10.{n}.0.{number}");
        let gid = Gid::new(3, format!("::ffff:{address}").parse().unwrap(), GidKind::V2);
        match fabric {
            Fabric::Ethernet => nic = Nic::interface(&format!("eth{n}")),
            Fabric::Roce => nic.rdma.as_mut().unwrap().gids.push(gid),
            _ => {}
        }
        nic.interface = Some(format!("eth{n}"));
        nic.addresses.push(format!("{address}/16").parse().unwrap());
        (nic.bandwidth, nic.state) = (Some(gigabits * 1_000_000_000), state);
        nic.location.cpus = machine.packages[package].cpus.clone();
        machine.nics.push(nic);
    }
    for nic in &mut machine.nics {
        nic.routes
            .push(Route::new("10.0.0.0/8".parse().unwrap(), true));
    }
    for (pci, package) in GPUS.iter().zip(&machine.packages) {
        let mut gpu = Gpu::default();
        (gpu.location.pci, gpu.location.cpus) = (pci.parse().ok(), package.cpus.clone());
        machine.gpus.push(gpu);
    }
    host
}

/// The ports on which rank 0 opens its own lanes, in a job with a rank placed so on each host.
fn joined(hosts: &[Snapshot; 2], [flag, place]: [&str; 2]) -> BTreeSet<String> {
    let contexts = hosts.each_ref().map(|host| {
        let mut launch = Launch::default();
        (launch.size, launch.local_size) = (Some(2), Some(1));
        let builder = Context::builder().sources(Sources::none()).launch(launch);
        let builder = builder.snapshot(host.clone()).set(LANES[0], LANES[1]);
        let builder = match flag {
            "--gpu" => builder.gpu(place),
            _ => builder.cpus(place.parse().unwrap()),
        };
        builder.build().unwrap()
    });
    let introductions = contexts.each_ref().map(Context::introduction);
    let family = agree(&introductions).unwrap().family;
    let (own, seen) = (&contexts[0], contexts[0].snapshot().unwrap());
    let selector = Selector::new(own.catalog(), own.params()).unwrap();
    let host = selector.host(&seen.machine, &seen.offers).unwrap();
    let ports = Lineup::among(&host, &introductions, 0, family)
        .unwrap()
        .ports;
    let chosen = ports.into_iter().filter(|it| it.port.is_chosen());
    chosen.map(|it| it.port.nic).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_check_an_exec_and_a_join_name_the_same_ports(
        shapes in prop::collection::vec(shape(), 1..7),
        place in select(vec![["--cpus", "1"], ["--cpus", "5"], ["--gpu", GPUS[0]], ["--gpu", GPUS[1]]]),
    ) {
        let (folder, hosts) = (tempfile::tempdir().unwrap(), [1, 2].map(|n| host(n, &shapes)));
        let files = [0, 1].map(|n| save(folder.path(), &format!("{n}.json"), &hosts[n]));
        let command = |name| {
            let mut command = mca_info();
            command.args([name, "--mca"]).args(LANES);
            command
        };
        let given = |place: [&str; 2]| {
            let mut exec = command("exec");
            exec.args(place).arg("--machine").arg(&files[0]);
            let ran = exec.run("--for ucx -- printenv UCX_NET_DEVICES").exits(0);
            BTreeSet::from_iter(ran.stdout.trim().split(',').map(str::to_owned))
        };
        prop_assert_eq!(given(place), joined(&hosts, place));

        let report = command("check").args(&files).run("--json").json();
        let lanes = report["hosts"][0]["lanes"].as_array().unwrap().iter();
        let checked: BTreeSet<_> = lanes.map(|lane| lane["nic"]["name"].as_str().unwrap().to_owned()).collect();
        prop_assert_eq!(&checked, &given(UNBOUND));
        prop_assert_eq!(&checked, &joined(&hosts, UNBOUND));
    }
}
