//! Dask: the interface that its workers listen on, and the settings of its UCX protocol.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use mca_core::select::{Choice, NicUse};
use serde_json::Value;

use super::picks::Picks;
use super::ports::Share;
use super::sockets::{self, Sockets};
use super::stop::Stop;
use super::ucx;
use super::variables::Variables;
use crate::failure::Failure;

const NAME: &str = "Dask";
const HOST: &str = "DASK_HOST";
const INTERFACE: &str = "DASK_INTERFACE";
const DEVICES: &str = "net-devices";
/// What `distributed-ucxx` reads under its own prefix, before it falls back on Dask's.
const SWITCHES: [&str; 5] = ["tcp", "infiniband", "nvlink", "rdmacm", "cuda-copy"];
/// Commands and modules that start workers, besides `dask worker` and `dask cuda worker`.
const WORKERS: [&str; 3] = [
    "dask-worker",
    "dask-cuda-worker",
    "distributed.cli.dask_worker",
];

/// The `distributed.comm.ucx` settings, as Python literals.
fn config(picks: &Picks) -> Result<BTreeMap<String, Option<String>>, Stop> {
    let known = picks.ask(NAME)?;
    let mut settings = known.export.settings.clone();
    if known.export.offers.is_some() {
        let nearest = picks.narrowed(&known).and_then(Result::ok);
        let nearest = nearest.map(|choice| choice.nic().port.clone());
        settings.insert(DEVICES.to_owned(), Some(nearest.unwrap_or_default()));
    }
    Ok(settings)
}

fn interface(picks: &Picks) -> Result<NicUse, Stop> {
    Sockets::new(picks, picks.choice()?, NAME, None).map(Sockets::shared)
}

pub(super) fn json(picks: &Picks) -> Result<Value, Stop> {
    let value = |(key, literal): (String, Option<String>)| match literal.as_deref() {
        Some(flag @ ("True" | "False")) if key != DEVICES => (key, Value::from(flag == "True")),
        _ => (key, literal.into()),
    };
    let nic = interface(picks).ok();
    let name = nic.as_ref().map(sockets::name);
    let host = nic.as_ref().and_then(|nic| Some(nic.address?.to_string()));
    let place = [
        ("interface".to_owned(), name.into()),
        ("host".to_owned(), host.into()),
    ];
    Ok(config(picks)?.into_iter().map(value).chain(place).collect())
}

pub(super) fn add(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let mut config = config(picks)?;
    // The scheduler and clients inherit variables too, and each would open GPU 0. Dask-CUDA sets it for its workers.
    config.remove("create-cuda-context");
    let devices = config.get(DEVICES).cloned().flatten();
    for (key, value) in config {
        let Some(value) = value.filter(|value| !value.is_empty()) else {
            continue;
        };
        let suffix = key.replace('-', "_").to_uppercase();
        if out.set(&format!("DASK_DISTRIBUTED__COMM__UCX__{suffix}"), &value)
            && SWITCHES.contains(&&*key)
        {
            out.set(&format!("DASK_DISTRIBUTED_UCXX__{suffix}"), value);
        }
    }
    // Dask has since dropped `net-devices`, so UCX is told directly.
    match devices.filter(|names| !names.is_empty()) {
        Some(devices) => _ = out.set(ucx::DEVICES, devices),
        None => {
            let added = ucx::add(picks, share, false, out);
            out.tolerate(added, false)?;
        }
    }
    // Dask's switches mean the same on any hardware.
    let lack = |stop| out.warn(Failure::from(stop).message);
    let Ok(nic) = interface(picks).map_err(lack) else {
        return Ok(());
    };
    // The two say one thing, so neither is put beside the user's other.
    let differs = picks.own.differs(INTERFACE, sockets::name(&nic));
    let rivals = Vec::from_iter(differs.then_some(INTERFACE));
    let is_set = nic.address.map(|at| out.set_unless(HOST, at, &rivals));
    if is_set != Some(false) && listening(picks, &nic).0 == "--interface" {
        out.set(INTERFACE, sockets::name(&nic));
    }
    Ok(())
}

/// One command starts a worker for each GPU, and UCX pairs them with ports itself.
fn share(picks: &Picks, choice: &Choice) -> Share {
    match picks.process.gpu {
        Some(_) => Share::of_rank(picks, choice),
        None => Share::of_node(choice),
    }
}

/// A worker's flag for listening where the user says, else at `nic`. `--interface` means its first IPv4 address.
fn listening(picks: &Picks, nic: &NicUse) -> (&'static str, String) {
    let needs_host = |at: &IpAddr| at.is_ipv6() || !sockets::is_first_address(picks, nic);
    let ours = nic.address.filter(needs_host).map(|at| at.to_string());
    match (picks.own.get(INTERFACE), picks.own.get(HOST).or(ours)) {
        (None, Some(host)) if host.parse::<Ipv6Addr>().is_ok() => ("--host", format!("[{host}]")),
        (None, Some(host)) => ("--host", host),
        (name, _) => ("--interface", name.unwrap_or(sockets::name(nic).into())),
    }
}

/// Dask has no setting for where a worker listens, so a worker's command line is given it, unless it has its own.
///
/// The scheduler is left to listen everywhere, since clients may come by any network.
pub(super) fn steer(picks: &Picks, words: &mut Vec<OsString>, out: &mut Variables) {
    let Ok(nic) = interface(picks) else { return };
    let (flag, value) = listening(picks, &nic);
    let text: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let programs = text.iter().map(|word| Path::new(&**word).file_name());
    let programs = Vec::from_iter(programs.map(Option::unwrap_or_default));
    let ends_command = |at: usize| match programs[..=at] {
        [.., dask, worker] if dask == "dask" && worker == "worker" => true,
        [.., dask, cuda, worker] if dask == "dask" && cuda == "cuda" && worker == "worker" => true,
        _ => WORKERS.iter().any(|&worker| programs[at] == worker),
    };
    let Some(at) = (0..words.len()).find(|&at| ends_command(at)) else {
        let is_scheduler = |word: &&OsStr| *word == "scheduler" || *word == "dask-scheduler";
        if !programs.iter().any(is_scheduler) {
            out.warn(format!(
                "Dask has no variable for its interface, and the command is not `dask worker`; \
                 give its workers `{flag} {value}`"
            ));
        }
        return;
    };
    let mut flags = text[at..].iter().filter_map(|word| word.split('=').next());
    if flags.any(|flag| ["--interface", "--host", "--listen-address"].contains(&flag)) {
        return;
    }
    words.splice(at + 1..at + 1, [flag.into(), value.into()]);
}
