//! Hosts `n1`, `n2`... on two switches, all of them network namespaces.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use mca_testkit::Namespace;
use serde_json::Value;

use crate::{PROGRAM, clean, stderr};

pub(crate) struct Lab {
    hosts: Vec<Namespace>,
    /// It has the bridges `eth0` and `eth1`, whose ports are called `n1-eth0` and so on.
    pub(crate) switch: Namespace,
}

/// What a run of `links` gave.
pub(crate) struct Run {
    pub(crate) json: Value,
    took: Duration,
}

impl Run {
    /// Checks that the problems are these, each written as `kind host nic`.
    #[track_caller]
    pub(crate) fn names(&self, expected: &[&str]) -> &Self {
        let problems = self.json["problems"].as_array().unwrap();
        let words = |it: &Value| {
            ["kind", "host", "nic"]
                .map(|key| it[key].as_str().unwrap())
                .join(" ")
        };
        assert_eq!(
            Vec::from_iter(problems.iter().map(words)),
            expected,
            "{:#}",
            self.json
        );
        println!("{:.1?} {}", self.took, self.json["problems"]);
        self
    }

    pub(crate) fn links(&self) -> &[Value] {
        self.json["links"].as_array().unwrap()
    }
}

impl Lab {
    /// With no ports yet.
    pub(crate) fn bare(count: usize) -> Option<Self> {
        ["nft", "tc", "unshare"]
            .into_iter()
            .try_for_each(|name| mca_testkit::program(name).map(drop))?;
        let switch = Namespace::new()?;
        switch.run(
            "for name in eth0 eth1; do ip link add $name up type bridge mcast_snooping 0; done",
        );
        let hosts = (0..count)
            .map(|_| Namespace::new())
            .collect::<Option<_>>()?;
        Some(Self { hosts, switch })
    }

    /// Each has `eth0` and `eth1`, with an MTU of 9000.
    pub(crate) fn new(count: usize) -> Option<Self> {
        let lab = Self::bare(count)?;
        for number in 1..=count {
            lab.plug(number, "eth0", "eth0", &format!("10.60.0.{number}/24"));
            lab.plug(number, "eth1", "eth1", &format!("10.61.0.{number}/24"));
        }
        Some(lab)
    }

    pub(crate) fn host(&self, number: usize) -> &Namespace {
        &self.hosts[number - 1]
    }

    pub(crate) fn plug(&self, number: usize, nic: &str, bridge: &str, address: &str) {
        let (host, port) = (self.host(number), format!("n{number}-{bridge}"));
        host.join(nic, &self.switch, &port);
        host.run(&format!("ip link set {nic} mtu 9000"));
        host.address(nic, address);
        self.switch
            .run(&format!("ip link set {port} mtu 9000 master {bridge}"));
    }

    /// Gives every host's `nic` a line rate, such as `1gbit`.
    pub(crate) fn limit(&self, nic: &str, rate: &str) {
        self.hosts.iter().for_each(|host| shape(host, nic, rate));
    }

    /// Limits the way into a host, where the host cannot see it.
    pub(crate) fn throttle(&self, number: usize, bridge: &str, rate: &str) {
        shape(&self.switch, &format!("n{number}-{bridge}"), rate);
    }

    /// The switch port keeps its carrier, and passes nothing.
    pub(crate) fn isolate(&self, number: usize, bridge: &str) {
        self.switch
            .run(&format!("ip link set n{number}-{bridge} nomaster"));
    }

    pub(crate) fn narrow(&self, number: usize, bridge: &str) {
        self.switch
            .run(&format!("ip link set n{number}-{bridge} mtu 1500"));
    }

    /// `verdict` is what becomes of incoming connections: `drop`, or `reject`.
    pub(crate) fn firewall(&self, number: usize, nic: &str, verdict: &str) {
        self.host(number).run(&format!(
            "nft 'add table inet wall; add chain inet wall in {{ type filter hook input priority 0; }};
                  add rule inet wall in iifname {nic} tcp flags & (syn | ack) == syn {verdict}'"
        ));
    }

    /// With one rank on each host.
    pub(crate) fn links(&self, options: &str) -> Run {
        self.links_on(&Vec::from_iter(1..=self.hosts.len()), options)
    }

    /// With a rank for each of these hosts' numbers.
    pub(crate) fn links_on(&self, numbers: &[usize], options: &str) -> Run {
        let (folder, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let rank = |(rank, &number): (usize, &usize)| {
            let mut command = self.host(number).command("unshare");
            clean(&mut command)
                .env_remove("MCA_transport")
                .env_remove("MCA_transport_nic_include");
            command.args([
                "--uts",
                "sh",
                "-ec",
                r#"hostname "$0"; exec "$@""#,
                &format!("n{number}"),
            ]);
            command
                .args([PROGRAM, "links", "--json"])
                .args(options.split_whitespace());
            command.env("MCA_bootstrap_dir_path", folder.path());
            command.env("MCA_bootstrap_dir_rank", rank.to_string());
            command.env("MCA_bootstrap_dir_size", numbers.len().to_string());
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let ranks: Vec<Child> = numbers.iter().enumerate().map(rank).collect();
        let outputs = Vec::from_iter(
            ranks
                .into_iter()
                .map(|rank| rank.wait_with_output().unwrap()),
        );
        let json: Value = serde_json::from_slice(&outputs[0].stdout)
            .unwrap_or_else(|_| panic!("{:#?}", Vec::from_iter(outputs.iter().map(stderr))));
        let is_sound = json["problems"].as_array().unwrap().is_empty();
        assert_eq!(json["ok"], is_sound);
        for output in &outputs {
            print!("{}", stderr(output));
            assert_eq!(
                output.status.code(),
                Some(i32::from(!is_sound)),
                "{}",
                stderr(output)
            );
        }
        assert!(outputs[1..].iter().all(|output| output.stdout.is_empty()));
        Run {
            json,
            took: start.elapsed(),
        }
    }
}

fn shape(place: &Namespace, interface: &str, rate: &str) {
    place.run(&format!(
        "tc qdisc replace dev {interface} root tbf rate {rate} burst 256kb latency 100ms"
    ));
}
