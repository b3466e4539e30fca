//! libfabric's variables.

use mca_core::machine::{Fabric, Nic, RdmaPort};
use mca_core::select::NicUse;

use super::picks::Picks;
use super::ports::{self, Share};
use super::sockets::{self, Sockets};
use super::stop::Stop;
use super::variables::{Variables, list};

const NAME: &str = "libfabric";
/// It is no preference: it hides every other provider from the whole process.
pub(super) const PROVIDER: &str = "FI_PROVIDER";
const DEVICE: &str = "FI_VERBS_DEVICE_NAME";
const INTERFACE: &str = "FI_VERBS_IFACE";
const WITHOUT: &str = "`--for` without ofi, ompi and mpich";
const OVER_IP: [&str; 4] = ["tcp", "net", "sockets", "udp"];

/// libfabric's providers for a fabric, the usual one first.
pub(super) fn providers(fabric: Fabric) -> &'static [&'static str] {
    match fabric {
        Fabric::Efa => &["efa"],
        Fabric::Slingshot => &["cxi"],
        Fabric::OmniPath => &["opx", "psm2", "verbs"],
        Fabric::InfiniBand | Fabric::Roce | Fabric::Iwarp => &["verbs", "psm3"],
        _ => &[],
    }
}

pub(super) fn add(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Stop> {
    let (mut known, choice) = picks.for_library([NAME, PROVIDER], out)?;
    let nic = choice.nic();
    let driver = match known.provider == choice.transport() {
        true => &nic.offer.driver,
        false => *providers(nic.fabric).first().unwrap_or(&OVER_IP[0]),
    };
    let core = driver.split(';').next().unwrap_or(driver);
    let listed = known.export.settings.remove(PROVIDER).flatten();
    let is_users = picks.own.get(PROVIDER).is_some();
    let is_sole = is_named && !is_users;
    let mut offers = known.export.offers.iter().flat_map(|all| &all.offers);
    let shows_rdma = !is_users || offers.any(|offer| offer.fabric.is_rdma());
    match listed {
        // The bare name lets the program pick its own layers, unless the user has picked them.
        Some(listed) if is_sole && listed.contains("ofi_") => _ = out.set(PROVIDER, driver),
        _ if is_sole => _ = out.set(PROVIDER, core),
        Some(listed) => _ = out.set(PROVIDER, listed),
        None if OVER_IP.contains(&core) && shows_rdma => hide_barred(picks, out)?,
        None => {}
    }

    // These take one name, never a list.
    if let Ok(sockets) = Sockets::new(picks, &choice, NAME, None)
        && let Some(name) = sockets::names(picks, &[sockets.shared()], NAME, out)?
    {
        let sole = if nic.fabric.is_rdma() { "tcp" } else { core };
        for provider in OVER_IP.into_iter().filter(|name| !is_sole || *name == sole) {
            out.set(&format!("FI_{}_IFACE", provider.to_uppercase()), &name);
        }
    }
    if !nic.fabric.is_rdma() {
        return Ok(());
    }
    let share = Share::of_rank(picks, &choice);
    let names = Vec::from_iter(share.nics.iter().map(|nic| device(picks, nic)));
    let (mut barred, _) = ports::barred(picks);
    barred.retain(|nic| providers(nic.fabric).contains(&core));
    let barred = barred.into_iter().filter_map(|nic| nic.rdma.as_ref());
    let mut barred = Vec::from_iter(barred.map(|port| &*port.device));
    barred.retain(|name| !names.contains(name));
    // verbs takes a name as a prefix, so what ours all begin with may keep the others out.
    let mut stem = if core == "verbs" { names[0] } else { "" }.to_owned();
    while !names.iter().all(|name| name.starts_with(&stem)) {
        stem.pop();
    }
    // Only its interface names a partition, so there one port must do for all.
    let mut needs_one = share.is_pinned || core == "verbs" && share.partition_key(picks).is_some();
    if !needs_one
        && matches!(core, "verbs" | "opx" | "psm2")
        && let Some(other) = barred.iter().find(|name| name.starts_with(&stem))
    {
        needs_one = true;
        out.remark(format!(
            "libfabric takes one device or all, so it gets only {} to keep it off {other}; give --gpu or --cpus, or {WITHOUT}",
            names[0]
        ));
    }
    match core {
        "verbs" if needs_one => pin(picks, share, out)?,
        "verbs" if !barred.is_empty() => _ = out.set_unless(DEVICE, stem, &[INTERFACE]),
        "opx" | "psm2" if needs_one => {
            // Open MPI's psm2 reads this too, with no libfabric between.
            if out.set("HFI_UNIT", unit(names[0])) && core == "opx" {
                out.set("FI_OPX_HFI_SELECT", unit(names[0]));
            }
        }
        "verbs" | "opx" | "psm2" => {}
        "psm3" if names.len() == 1 => _ = out.set("PSM3_NIC", list(names)?),
        "psm3" => _ = out.set("PSM3_NIC", format!("@({})", list(names)?.replace(',', "|"))),
        _ => device_list(picks, &share, out)?,
    }
    Ok(())
}

/// No variable names no device, so barred ports are kept out by hiding their providers, unless others need those.
fn hide_barred(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let (barred, open) = ports::barred(picks);
    let needed = Vec::from_iter(open.iter().flat_map(|nic| providers(nic.fabric)));
    let is_hidden = |nic: &&Nic| !providers(nic.fabric).iter().any(|it| needed.contains(&it));
    let (hidden, shown): (Vec<_>, Vec<_>) = barred.into_iter().partition(is_hidden);
    let unwanted = list(hidden.iter().flat_map(|nic| providers(nic.fabric)))?;
    if !unwanted.is_empty() {
        out.set(PROVIDER, format!("^{unwanted}"));
    }
    if let Some(fact) = excluded(picks, &shown) {
        out.warn(format!(
            "{fact}, but libfabric may use it, since another port needs its provider; exclude that port too, or give {WITHOUT}"
        ));
    }
    Ok(())
}

/// The words that say that a list keeps one of these ports out, if one does.
fn excluded(picks: &Picks, ports: &[&Nic]) -> Option<String> {
    ports.iter().find_map(|nic| {
        let name = &nic.rdma.as_ref()?.device;
        let why = picks.selector.exclusion(picks.machine, nic)?;
        Some(format!("{name} is excluded ({why})"))
    })
}

fn pin(picks: &Picks, mut share: Share, out: &mut Variables) -> Result<(), Stop> {
    share.nics.truncate(1);
    let (nic, name) = (&share.nics[0], device(picks, &share.nics[0]));
    let interface = ports::interface(picks, nic).and_then(|nic| nic.interface.as_deref());
    // Both narrow one list, so the user's interface and our device could leave nothing.
    let differs = picks.own.differs(INTERFACE, interface.unwrap_or_default());
    let rivals = Vec::from_iter(differs.then_some(INTERFACE));
    if !out.set_unless(DEVICE, list([name])?, &rivals) {
        return Ok(());
    }
    if let Some(interface) = interface {
        out.set(INTERFACE, list([interface])?);
    }
    if let Some(index) = share.gid_index(picks) {
        out.set("FI_VERBS_GID_IDX", index);
    }
    let is_admitted = |port: &RdmaPort| port.device != name && port.device.starts_with(name);
    let others = Vec::from_iter(ports::live(picks).filter(|it| it.rdma.iter().any(is_admitted)));
    let cause = format!("libfabric takes {DEVICE}={name} as a prefix");
    if let Some(fact) = excluded(picks, &others) {
        return Err(Stop::Admits(format!(
            "{fact}, but {cause} and may use it; allow both or neither, rename one, or give {WITHOUT}"
        )));
    } else if let Some(RdmaPort { device, .. }) = others.first().and_then(|it| it.rdma.as_ref()) {
        out.remark(format!(
            "{cause}, so it may use {device} too; only renaming a device avoids that"
        ));
    }
    Ok(())
}

/// For the two providers that take a list of devices.
pub(super) fn device_list(picks: &Picks, share: &Share, out: &mut Variables) -> Result<(), Stop> {
    let nics = share.nics.iter();
    match share.nics[0].fabric {
        Fabric::Efa => _ = out.set("FI_EFA_IFACE", list(nics.map(|nic| device(picks, nic)))?),
        Fabric::Slingshot => {
            let name = |nic: &NicUse| {
                picks.nic(nic).and_then(|nic| nic.cxi.clone()).unwrap_or_else(|| {
                    out.warn(
                        "the machine's description names no cxi devices, so each is taken to have its \
                         interface's number; check that with a new snapshot",
                    );
                    format!("cxi{}", unit(&nic.name))
                })
            };
            let names = list(nics.map(name))?;
            out.set("FI_CXI_DEVICE_NAME", names);
        }
        _ => {}
    }
    Ok(())
}

/// The verbs device without its port, else the interface.
fn device<'a>(picks: &Picks<'a>, nic: &'a NicUse) -> &'a str {
    ports::verbs(picks, nic).map_or(&nic.name, |port| &port.device)
}

/// The number that ends a name such as `hfi1_0`.
fn unit(name: &str) -> u32 {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    name[stem.len()..].parse().unwrap_or(0)
}
