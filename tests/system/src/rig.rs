//! Two hosts on two networks, whose cables can be cut.

use std::thread;
use std::time::{Duration, Instant};

use mca_testkit::Namespace;

use crate::hosts::{Switch, bytes_sent};
use crate::order::{Order, Outcome};
use crate::process::{Launcher, Process, connect};

/// The hosts' names, and each host's interface on each network.
pub const HOSTS: [&str; 2] = ["ash", "elm"];
/// See [`HOSTS`].
pub const NICS: [&str; 2] = ["eth0", "eth1"];

/// How a network fails, at the second host's port.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The host loses its carrier.
    Carrier,
    /// The switch drops every packet.
    Silence,
}

/// The hosts and their switches.
#[derive(Debug)]
pub struct Rig {
    /// The hosts.
    pub hosts: [Namespace; 2],
    /// One for each network.
    pub switches: [Switch; 2],
}

impl Rig {
    /// Networks of these rates, such as `300mbit`. Reports the right to make them as missing.
    pub fn new(rates: [&str; 2]) -> Option<Self> {
        mca_testkit::program("nft")?;
        let switches = [Switch::new()?, Switch::new()?];
        let hosts = [Namespace::new()?, Namespace::new()?];
        for (number, host) in (1..).zip(&hosts) {
            for (net, (nic, rate)) in NICS.into_iter().zip(rates).enumerate() {
                switches[net].plug(host, nic, &[&format!("10.6{net}.0.{number}/24")]);
                host.run(&format!(
                    "tc qdisc add dev {nic} root {}",
                    crate::hosts::shaper(rate)
                ));
            }
        }
        Some(Self { hosts, switches })
    }

    /// A job with a rank on each host.
    pub fn job(&self, launcher: &Launcher) -> [Process; 2] {
        let mut ranks = [0, 1].map(|host| {
            let script = format!("hostname {}; exec \"$@\"", HOSTS[host]);
            let named = ["unshare", "--uts", "sh", "-ec", &script, "sh"];
            launcher.clone().on(&self.hosts[host]).under(&named).start()
        });
        connect(&mut ranks);
        ranks
    }

    /// Breaks a network.
    pub fn cut(&self, net: usize, fault: Fault) {
        match fault {
            Fault::Carrier => self.switches[net].run("ip link set port1 down"),
            Fault::Silence => self.switches[net].cut(),
        }
    }

    /// Undoes that.
    pub fn mend(&self, net: usize) {
        self.switches[net].run("ip link set port1 up; nft flush ruleset");
    }

    /// Has the ranks exchange messages, does `meanwhile` once `after` bytes have left the first, and
    /// checks that all came. Returns how long that took.
    #[track_caller]
    pub fn exchange(
        &self,
        ranks: &mut [Process; 2],
        (lens, rounds): (&[usize], u64),
        after: u64,
        meanwhile: impl FnOnce(),
    ) -> Duration {
        let sent = || {
            NICS.map(|nic| bytes_sent(&self.hosts[0], nic))
                .iter()
                .sum::<u64>()
        };
        let (before, start) = (sent(), Instant::now());
        for (peer, rank) in [1, 0].into_iter().zip(&mut *ranks) {
            rank.tell(&Order::Exchange {
                to: vec![peer],
                from: vec![peer],
                lens: lens.to_vec(),
                rounds,
            });
        }
        while sent() - before < after {
            assert!(start.elapsed().as_secs() < 60, "nothing is sent");
            thread::sleep(Duration::from_millis(5));
        }
        meanwhile();
        for rank in ranks {
            let outcome: Outcome = rank.answer().unwrap();
            assert_eq!(outcome.failures, []);
            assert_eq!(outcome.received, lens.len() as u64 * rounds);
        }
        start.elapsed()
    }

    /// Keeps the ranks talking until both use both networks.
    #[track_caller]
    pub fn await_recovery(&self, ranks: &mut [Process; 2]) {
        let start = Instant::now();
        while (ranks.iter_mut()).any(|rank| rank.ask::<Option<String>>(Order::Degraded).is_some()) {
            assert!(start.elapsed().as_secs() < 90, "{:?}", ranks[0].lanes(1));
            self.exchange(ranks, (&[8], 1), 0, || {});
            thread::sleep(Duration::from_millis(50));
        }
    }
}
