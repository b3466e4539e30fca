//! Dask: the interface that its workers listen on, and the settings of its UCX protocol.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;

use mca_core::select::{Choice, NicUse};
use serde_json::Value;

use super::picks::Picks;
use super::ports::Share;
use super::sockets;
use super::ucx;
use super::variables::Variables;
use crate::failure::Failure;

const NAME: &str = "Dask";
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
fn config(picks: &Picks) -> Result<BTreeMap<String, Option<String>>, Failure> {
    let Some(known) = picks.ask(NAME)? else {
        return Ok(BTreeMap::new());
    };
    let mut settings = known.export.settings.clone();
    if known.export.offers.is_some() {
        let nearest = picks.narrowed(&known).and_then(Result::ok);
        let nearest = nearest.map(|choice| choice.nic().port.clone());
        settings.insert(DEVICES.to_owned(), Some(nearest.unwrap_or_default()));
    }
    Ok(settings)
}

fn interface(picks: &Picks) -> Result<NicUse, Failure> {
    sockets::shared(picks, picks.choice()?, NAME)
}

pub(super) fn json(picks: &Picks) -> Result<Value, Failure> {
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

pub(super) fn add(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let mut config = config(picks)?;
    // The scheduler and clients inherit variables too, and each would open GPU 0. Dask-CUDA sets it for its workers.
    config.remove("create-cuda-context");
    let devices = config
        .get(DEVICES)
        .cloned()
        .flatten()
        .filter(|names| !names.is_empty());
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
    let added = match devices {
        Some(devices) => {
            out.set(ucx::DEVICES, devices);
            Ok(())
        }
        None => ucx::add_with(picks, share, false, out),
    };
    match interface(picks) {
        Ok(nic) => {
            if listening(picks, &nic)[0] == "--interface" {
                out.set("DASK_INTERFACE", sockets::name(&nic));
            }
            nic.address
                .inspect(|address| _ = out.set("DASK_HOST", address));
        }
        Err(failure) => out.warn(failure.message),
    }
    out.tolerate(added)
}

/// One command starts a worker for each GPU, and UCX pairs them with ports itself.
fn share(picks: &Picks, choice: &Choice) -> Share {
    match picks.process.gpu {
        Some(_) => Share::of_rank(picks, choice),
        None => Share::of_node(choice),
    }
}

/// A worker's flag for listening at `nic`. `--interface` means its first IPv4 address.
fn listening(picks: &Picks, nic: &NicUse) -> [String; 2] {
    match nic.address {
        Some(IpAddr::V6(address)) => ["--host".to_owned(), format!("[{address}]")],
        Some(address) if !sockets::is_first_address(picks, nic) => {
            ["--host".to_owned(), address.to_string()]
        }
        _ => ["--interface".to_owned(), sockets::name(nic).to_owned()],
    }
}

/// Dask has no setting for where a worker listens, so a worker's command line is given it, unless it has its own.
///
/// The scheduler is left to listen everywhere, since clients may come by any network.
pub(super) fn steer(picks: &Picks, words: &mut Vec<OsString>, out: &mut Variables) {
    let Ok(nic) = interface(picks) else { return };
    let flag = match picks.own.get("DASK_INTERFACE") {
        Some(name) => ["--interface".to_owned(), name],
        None => listening(picks, &nic),
    };
    let text: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let programs: Vec<_> = text
        .iter()
        .map(|word| Path::new(&**word).file_name().unwrap_or_default())
        .collect();
    let ends_command = |at: usize| match programs[..=at] {
        [.., dask, worker] if dask == "dask" && worker == "worker" => true,
        [.., dask, cuda, worker] if dask == "dask" && cuda == "cuda" && worker == "worker" => true,
        _ => WORKERS.iter().any(|&worker| programs[at] == worker),
    };
    let Some(at) = (0..words.len()).find(|&at| ends_command(at)) else {
        if !programs
            .iter()
            .any(|&word| word == "scheduler" || word == "dask-scheduler")
        {
            out.warn(format!(
                "Dask has no variable for its interface, and the command is not `dask worker`; \
                 give its workers `{}`",
                flag.join(" ")
            ));
        }
        return;
    };
    let mut flags = text[at..].iter().filter_map(|word| word.split('=').next());
    if flags.any(|flag| ["--interface", "--host", "--listen-address"].contains(&flag)) {
        return;
    }
    words.splice(at + 1..at + 1, flag.map(OsString::from));
}
