//! Running the binary, and made-up hosts to give it.

use std::path::{Path, PathBuf};
use std::process::Command;

use mca_core::machine::{Domain, Fabric, Machine, Nic, PortState};
use mca_testkit::Namespace;
use mca_topo::Snapshot;
use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_mca-info");

/// The binary, with none of the developer's settings.
pub(crate) fn mca_info() -> Command {
    isolated(Command::new(BINARY))
}

/// The same inside a test host.
pub(crate) fn mca_info_in(host: &Namespace) -> Command {
    isolated(host.command(BINARY))
}

fn isolated(mut command: Command) -> Command {
    command.env_clear().env("MCA_SYSCONFDIR", "/nonexistent");
    for name in ["PATH", "LD_LIBRARY_PATH"] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command
}

/// What a finished run left.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) trait Run {
    /// Runs with these further arguments, split at spaces.
    fn run(&mut self, arguments: &str) -> Ran;
    /// Runs `arguments` on a machine file.
    fn run_on(&mut self, machine: &Path, arguments: &str) -> Ran;
}

impl Run for Command {
    fn run(&mut self, arguments: &str) -> Ran {
        let output = self.args(arguments.split_whitespace()).output().unwrap();
        Ran {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn run_on(&mut self, machine: &Path, arguments: &str) -> Ran {
        self.args(arguments.split_whitespace());
        self.arg("--machine").arg(machine).run("")
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in:\n{}",
            self.stdout
        );
        self
    }

    #[track_caller]
    pub(crate) fn complains(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub(crate) fn example_machine() -> PathBuf {
    mca_testkit::root().join("config/example-machine.json")
}

/// The name of a choice's NIC.
#[track_caller]
pub(crate) fn nic_of(choice: &Value) -> &str {
    let name = choice["nic"]["name"].as_str();
    name.unwrap_or_else(|| panic!("no NIC in {choice}"))
}

/// Host `number` of a cluster: two packages with an InfiniBand port each, and Ethernet.
pub(crate) fn cluster_host(number: u32) -> Snapshot {
    let mut machine = Machine::default();
    machine.name = format!("node{number}");
    machine.host_id = format!("host-{number}");
    machine.memory_id = format!("memory-{number}");
    machine.addresses_known = true;
    machine.cpus = (0..8).collect();
    machine.cores = (0..8).map(|cpu| [cpu].into_iter().collect()).collect();
    for package in 0..2 {
        let domain = Domain::new(package, (package * 4..package * 4 + 4).collect());
        let mut port = Nic::rdma(&format!("mlx5_{package}"), 1, Fabric::InfiniBand);
        port.state = PortState::Up;
        port.bandwidth = Some(200_000_000_000);
        port.location.cpus = domain.cpus.clone();
        port.location.pci = format!("0000:{package}1:00.0").parse().ok();
        machine.nics.push(port);
        machine.numa_nodes.push(domain.clone());
        machine.packages.push(domain);
    }
    let mut ethernet = Nic::interface("eno1");
    ethernet.state = PortState::Up;
    let address = format!("10.20.{}.{}/16", number / 250, number % 250 + 1);
    ethernet.addresses.push(address.parse().unwrap());
    machine.nics.push(ethernet);
    Snapshot::new(machine)
}

pub(crate) fn save(folder: &Path, name: &str, snapshot: &Snapshot) -> PathBuf {
    let file = folder.join(name);
    std::fs::write(&file, snapshot.to_json()).unwrap();
    file
}
