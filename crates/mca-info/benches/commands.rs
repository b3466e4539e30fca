//! Times whole runs of the binary: `--all` against `ompi_info --all`, and `check` on large clusters.
//!
//! Exits with 1 if a target is missed.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use mca_core::machine::{Cidr, Domain, Fabric, Machine, Nic, PciAddress, PortState};
use mca_topo::Snapshot;

const BINARY: &str = env!("CARGO_BIN_EXE_mca-info");

fn main() -> ExitCode {
    let mut met = true;
    let mut judge = |figure: String, target: &str, holds: bool| {
        println!(
            "{figure}  (target {target}: {})",
            if holds { "met" } else { "MISSED" }
        );
        met &= holds;
    };

    let ours = milliseconds(Command::new(BINARY).arg("--all"), 11, 0).expect("mca-info runs");
    match milliseconds(Command::new("ompi_info").arg("--all"), 11, 0) {
        Some(theirs) => judge(
            format!(
                "--all: mca-info {ours:.1} ms, ompi_info {theirs:.1} ms, ratio {:.3}",
                ours / theirs
            ),
            "0.1 or less",
            ours <= theirs / 10.0,
        ),
        None => println!("--all: mca-info {ours:.1} ms; install ompi_info to compare"),
    }

    let folder = tempfile::tempdir().expect("a temporary folder");
    let files: Vec<String> = (0..10_000)
        .map(|number| save_host(folder.path(), number))
        .collect();
    let [small, large] = [1_000, 10_000].map(|hosts| {
        let mut check = Command::new(BINARY);
        check
            .current_dir(&folder)
            .args(["check", "--json"])
            .args(&files[..hosts]);
        milliseconds(&mut check, 3, 1).expect("mca-info runs")
    });
    judge(
        format!("check, 1,000 hosts: {small:.0} ms"),
        "under 2,000 ms",
        small < 2_000.0,
    );
    judge(
        format!(
            "check, 10,000 hosts: {large:.0} ms, {:.1} times as long",
            large / small
        ),
        "about 10 times",
        large < 15.0 * small,
    );
    ExitCode::from(u8::from(!met))
}

/// The median time of `runs` runs, or `None` if the program is not installed.
fn milliseconds(command: &mut Command, runs: usize, exit_code: i32) -> Option<f64> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        let status = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .ok()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        assert_eq!(
            status.code(),
            Some(exit_code),
            "{:?}",
            command.get_program()
        );
    }
    times.sort_by(f64::total_cmp);
    Some(times[runs / 2])
}

/// Two packages and four InfiniBand ports, each on its own subnet. One host in 500 has a port down.
fn save_host(folder: &Path, number: u16) -> String {
    let mut machine = Machine::default();
    machine.host_id = format!("node{number}");
    machine.memory_id = machine.host_id.clone();
    machine.addresses_known = true;
    machine.cpus = (0..64).collect();
    machine.cores = (0..64).map(|cpu| [cpu].into_iter().collect()).collect();
    machine.packages = (0..2)
        .map(|id| Domain::new(id, (id * 32..id * 32 + 32).collect()))
        .collect();
    machine.numa_nodes = machine.packages.clone();
    for index in 0..4 {
        let mut port = Nic::rdma(&format!("mlx5_{index}"), 1, Fabric::InfiniBand);
        let [high, low] = (number + 1).to_be_bytes();
        port.interface = Some(format!("ib{index}"));
        port.addresses
            .extend(Cidr::new([10, 50 + index, high, low].into(), 16));
        port.state = if (number % 500, index) == (7, 2) {
            PortState::Down
        } else {
            PortState::Up
        };
        port.bandwidth = Some(200_000_000_000);
        port.location.pci = Some(PciAddress::new(0, 0x10 + index, 0, 0));
        port.location.cpus = machine.packages[usize::from(index / 2)].cpus.clone();
        machine.nics.push(port);
    }
    let name = format!("{number}.json");
    std::fs::write(folder.join(&name), Snapshot::new(machine).to_json())
        .expect("room for a snapshot");
    name
}
