//! Test networks, and shared memory that no other program uses.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::process::Command;

use mca_testkit::Namespace;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// An Ethernet switch: a bridge in a namespace of its own.
#[derive(Debug)]
pub struct Switch {
    inside: Namespace,
    ports: Cell<u32>,
}

impl Switch {
    /// Makes one, or reports the right to do so as missing.
    pub fn new() -> Option<Self> {
        let inside = Namespace::new()?;
        inside.run("ip link add switch type bridge mcast_snooping 0; ip link set switch up");
        let ports = Cell::new(0);
        Some(Self { inside, ports })
    }

    /// Gives `host` an interface on this switch, with these addresses.
    pub fn plug(&self, host: &Namespace, interface: &str, addresses: &[&str]) {
        let port = format!("port{}", self.ports.replace(self.ports.get() + 1));
        host.join(interface, &self.inside, &port);
        (self.inside).run(&format!("ip link set {port} master switch"));
        for address in addresses {
            host.address(interface, address);
        }
    }

    /// A new host whose `eth0` is on this switch.
    pub fn host(&self, addresses: &[&str]) -> Namespace {
        let host = Namespace::new().expect("a second namespace can be made");
        self.plug(&host, "eth0", addresses);
        host
    }

    /// Runs a shell line on it. Its ports are `port0` and so on, in the order they were plugged.
    pub fn run(&self, line: &str) {
        self.inside.run(line);
    }

    /// Drops, from now on and in silence, all that would cross it.
    pub fn cut(&self) {
        self.inside.run(
            "nft 'add table netdev cut'
             for port in $(ls /sys/class/net/switch/brif); do
                 nft \"add chain netdev cut $port \
                     { type filter hook ingress device $port priority 0; policy drop; }\"
             done",
        );
    }
}

/// The queueing discipline that holds an interface to `rate`.
pub fn shaper(rate: &str) -> String {
    format!("tbf rate {rate} burst 128kb latency 50ms")
}

/// Two hosts on a cable that carries `rate`, such as `1gbit`, or reports the right to make them as
/// missing.
pub fn shaped_pair(rate: &str) -> Option<[Namespace; 2]> {
    let hosts = [Namespace::new()?, Namespace::new()?];
    hosts[0].join("eth0", &hosts[1], "eth0");
    for (number, host) in (1..).zip(&hosts) {
        host.address("eth0", &format!("10.50.0.{number}/24"));
        host.run(&format!("tc qdisc add dev eth0 root {}", shaper(rate)));
    }
    Some(hosts)
}

/// How many bytes the kernel has sent by this interface.
pub fn bytes_sent(host: &Namespace, interface: &str) -> u64 {
    let counter = format!("/sys/class/net/{interface}/statistics/tx_bytes");
    let output = host.command("cat").arg(counter).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.trim().parse().unwrap()
}

/// Runs `test` with an empty `/dev/shm` and System V namespace, which the ranks that it starts
/// share, and checks that both are empty afterwards.
pub fn with_private_memory(test: impl FnOnce() + Send) {
    let isolated = || {
        // SAFETY: the descriptor table stays shared, which is all that the call's contract asks.
        if unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWIPC) }.is_err() {
            return false;
        }
        let mount = "mount --make-rslave / && mount -t tmpfs private /dev/shm";
        let mounted = Command::new("sh").args(["-c", mount]).status().unwrap();
        assert!(mounted.success());
        test();
        let files: Vec<_> = std::fs::read_dir("/dev/shm").unwrap().collect();
        assert!(files.is_empty(), "left in /dev/shm: {files:?}");
        let segments = std::fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
        assert!(segments.lines().count() <= 1, "left behind: {segments}");
        true
    };
    match std::thread::scope(|scope| scope.spawn(isolated).join()) {
        Ok(true) => {}
        Ok(false) => mca_testkit::missing("root, to mount a private /dev/shm"),
        Err(panic) => std::panic::resume_unwind(panic),
    }
}
