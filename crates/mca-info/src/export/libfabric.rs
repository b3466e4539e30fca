//! libfabric's variables.

use mca_core::Reason;
use mca_core::machine::{Fabric, Nic, PortState};
use mca_core::select::{Choice, NicUse};

use super::picks::Picks;
use super::ports::{self, Share};
use super::sockets;
use super::variables::{Variables, list};
use crate::failure::Failure;

const NAME: &str = "libfabric";
/// It is no preference: it hides every other provider from the whole process.
pub(super) const PROVIDER: &str = "FI_PROVIDER";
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

pub(super) fn add(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Failure> {
    let known = picks.ask(NAME)?;
    let choice = picks.choice_for(known.as_ref(), PROVIDER)?;
    if let Some(warning) = picks.held_back(NAME, known.as_ref(), &choice) {
        out.warn(warning);
    }
    let nic = choice.nic();
    let driver = match &known {
        Some(known) if known.provider == choice.transport() => &nic.offer.driver,
        _ => *providers(nic.fabric).first().unwrap_or(&OVER_IP[0]),
    };
    let core = driver.split(';').next().unwrap_or(driver);
    let listed = known
        .as_ref()
        .and_then(|known| known.export.settings.get(PROVIDER)?.as_deref());
    let is_users = picks.own.get(PROVIDER).is_some();
    let is_sole = is_named && !is_users;
    match listed {
        // The bare name lets the program pick its own layers, unless the user has picked them.
        Some(listed) if is_sole && listed.contains("ofi_") => _ = out.set(PROVIDER, driver),
        _ if is_sole => _ = out.set(PROVIDER, core),
        Some(listed) => _ = out.set(PROVIDER, listed),
        None if OVER_IP.contains(&core) && !is_users => hide_unchosen(picks, out)?,
        None => {}
    }

    // These take one name, never a list.
    if let Ok(interface) = sockets::shared(picks, &choice, NAME)
        && let Some(name) = sockets::names(picks, &[interface], NAME, out)?
    {
        let sole = OVER_IP
            .into_iter()
            .find(|name| *name == core)
            .unwrap_or(OVER_IP[0]);
        for provider in OVER_IP.into_iter().filter(|name| !is_sole || *name == sole) {
            out.set(&format!("FI_{}_IFACE", provider.to_uppercase()), &name);
        }
    }
    if !nic.fabric.is_rdma() {
        return Ok(());
    }
    let share = Share::of_rank(picks, &choice);
    let first = device(picks, &share.nics[0]);
    let needs_one = share.is_pinned || leaves_some_out(picks, &share);
    match core {
        "verbs" if needs_one => verbs(picks, &choice, share, out)?,
        "opx" if needs_one => _ = out.set("FI_OPX_HFI_SELECT", unit(first)),
        "psm2" if needs_one => _ = out.set("HFI_UNIT", unit(first)),
        "psm3" => {
            let names = list(share.nics.iter().map(|nic| device(picks, nic)))?;
            let pattern = names
                .contains(',')
                .then(|| format!("@({})", names.replace(',', "|")));
            out.set("PSM3_NIC", pattern.unwrap_or(names));
        }
        _ => device_list(picks, &share, out)?,
    }
    Ok(())
}

/// No variable names no device, so RDMA ports that were passed over are kept out by their providers.
fn hide_unchosen(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let unwanted = list(live_ports(picks).flat_map(|nic| providers(nic.fabric)))?;
    if !unwanted.is_empty() {
        out.set(PROVIDER, format!("^{unwanted}"));
    }
    Ok(())
}

fn live_ports<'a>(picks: &Picks<'a>) -> impl Iterator<Item = &'a Nic> {
    let is_port = |nic: &&Nic| nic.rdma.is_some() || nic.fabric == Fabric::Slingshot;
    picks
        .machine
        .nics
        .iter()
        .filter(is_port)
        .filter(|nic| nic.state != PortState::Down)
}

/// Whether a provider that is told nothing could take a port, or a partition, that it should not.
fn leaves_some_out(picks: &Picks, share: &Share) -> bool {
    let is_left_out = |nic: &Nic| share.names().all(|name| name != nic.name);
    live_ports(picks).any(is_left_out) || share.partition_key(picks).is_some()
}

fn verbs(
    picks: &Picks,
    choice: &Choice,
    mut share: Share,
    out: &mut Variables,
) -> Result<(), Failure> {
    share.nics.truncate(1);
    let device = device(picks, &share.nics[0]);
    let interface =
        ports::interface(picks, &share.nics[0]).and_then(|nic| nic.interface.as_deref());
    // Both narrow one list, so the user's interface and our device could leave nothing.
    let has_own_interface = picks
        .own
        .get("FI_VERBS_IFACE")
        .is_some_and(|own| Some(&*own) != interface);
    let rivals = if has_own_interface {
        &["FI_VERBS_IFACE"][..]
    } else {
        &[]
    };
    if !out.set_unless("FI_VERBS_DEVICE_NAME", list([device])?, rivals) {
        return Ok(());
    }
    if let Some(interface) = interface {
        out.set("FI_VERBS_IFACE", list([interface])?);
    }
    if let Some(index) = share.gid_index(picks) {
        out.set("FI_VERBS_GID_IDX", index);
    }
    for port in live_ports(picks) {
        let other = port.rdma.as_ref().map_or(device, |rdma| &rdma.device);
        if other == device || !other.starts_with(device) {
            continue;
        }
        let exclusion = choice.rejected().find(|lost| {
            lost.reason == Reason::Excluded
                && lost.transport == choice.transport()
                && lost.nic.as_ref() == Some(&port.name)
        });
        if let Some(exclusion) = exclusion {
            return Err(Failure::usage(format!(
                "{other} is excluded ({}), but libfabric takes FI_VERBS_DEVICE_NAME={device} as a \
                 prefix and may use it; allow both or neither, rename one, or give `--for` \
                 without ofi, ompi and mpich",
                exclusion.detail
            )));
        }
        out.warn(format!(
            "libfabric takes FI_VERBS_DEVICE_NAME={device} as a prefix, so it may use {other} too; \
             only renaming a device avoids that"
        ));
    }
    Ok(())
}

/// For the two providers that take a list of devices.
pub(super) fn device_list(
    picks: &Picks,
    share: &Share,
    out: &mut Variables,
) -> Result<(), Failure> {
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
