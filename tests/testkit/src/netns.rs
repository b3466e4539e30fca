use std::ffi::OsStr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

/// A test host: a network namespace with loopback up, deleted on drop.
#[derive(Debug)]
pub struct Namespace {
    name: String,
}

impl Namespace {
    /// Makes one, or reports as [`missing`](crate::missing) the right to do so.
    pub fn new() -> Option<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("mca-{}-{serial}", std::process::id());
        let made = Command::new("ip").args(["netns", "add", &name]).output();
        if !made.is_ok_and(|output| output.status.success()) {
            crate::missing("root and iproute2, to make network namespaces");
            return None;
        }
        let namespace = Self { name };
        namespace.run("ip link set lo up");
        Some(namespace)
    }

    /// The name that `ip netns` knows.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A command that will run inside.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name]).arg(program);
        command
    }

    /// Runs a shell line inside, and panics if it fails.
    pub fn run(&self, line: &str) {
        let output = self.command("sh").args(["-ec", line]).output();
        let output = output.expect("ip runs");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "`{line}` failed: {errors}");
    }

    /// Joins interface `here` to interface `there` of `other` by a veth pair, both up.
    pub fn join(&self, here: &str, other: &Self, there: &str) {
        let far = &other.name;
        self.run(&format!(
            "ip link add {here} type veth peer name {there} netns {far}; ip link set {here} up"
        ));
        other.run(&format!("ip link set {there} up"));
    }

    /// Gives an interface an address such as `10.20.0.1/24`, usable at once.
    pub fn address(&self, interface: &str, address: &str) {
        let at_once = if address.contains(':') { "nodad" } else { "" };
        self.run(&format!("ip addr add {address} dev {interface} {at_once}"));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip")
            .args(["netns", "delete", &self.name])
            .output();
    }
}
