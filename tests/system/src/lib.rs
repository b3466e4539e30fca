//! What the tests of whole jobs share: rank processes that take orders, and the hosts they run on.

mod hosts;
mod order;
mod process;
pub mod rig;

mod contents;

use std::fmt::Display;

pub use hosts::{Switch, bytes_sent, shaped_pair, shaper, with_private_memory};
pub use order::{Failure, Footprint, Lane, Listener, Order, Outcome};
pub use process::{Launcher, Process, all, connect, try_all};

/// Parameters by name.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// The first `len` bytes of the pattern called `seed`.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    contents::pattern(seed, len)
}

/// Panics unless `bytes` is the start of that pattern.
#[track_caller]
pub fn verify(seed: u64, bytes: &[u8]) {
    contents::verify(seed, bytes);
}

/// A context builder that has these settings and reads no file or variable.
pub fn builder(settings: Settings<'_>) -> mca_runtime::Builder {
    let bare = mca_runtime::Context::builder().sources(mca_runtime::Sources::none());
    (settings.iter()).fold(bare, |builder, (name, value)| builder.set(name, value))
}

/// A job whose endpoints are all in this process.
pub fn job<const N: usize>(context: &mca_runtime::Context) -> [mca_runtime::Endpoint; N] {
    let mut endpoints = std::array::from_fn(|_| context.open().unwrap());
    let cards = endpoints.each_ref().map(|endpoint| endpoint.card().clone());
    for endpoint in &mut endpoints {
        endpoint.add_job(&cards).unwrap();
    }
    endpoints
}

/// The settings that keep `transport` on loopback.
pub fn on_loopback(transport: &str) -> Vec<(&str, &str)> {
    let mut settings = vec![("transport", transport), ("transport_nic_include", "lo")];
    match transport {
        "ofi" => settings.push(("transport_ofi_provider_include", "tcp")),
        "shm" => settings.truncate(1),
        _ => {}
    }
    settings
}

/// The bytes that this process has from `malloc`.
#[allow(unsafe_code)]
pub fn heap() -> usize {
    // SAFETY: it takes no argument.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// A field of `/proc/PROCESS/status` that is a number, such as `VmRSS` in KiB.
pub fn status_number(process: impl Display, field: &str) -> u64 {
    let value = status_text(process, field);
    value.trim_end_matches(" kB").parse().unwrap()
}

fn status_text(process: impl Display, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let mut lines = status.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = lines.find(|(name, _)| *name == field).unwrap();
    value.trim().to_owned()
}
