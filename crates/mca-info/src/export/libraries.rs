//! Each library's own names and syntax for a choice.

use std::collections::BTreeSet;
use std::net::IpAddr;

use mca_core::Reason;
use mca_core::machine::{Fabric, PortState, RdmaPort};
use mca_core::select::{Choice, NicUse};

use super::picks::{Picks, is_sockets};
use super::variables::{OMPI_OPENIB_INCLUDE, OMPI_TCP_INCLUDE, Variables, list};
use crate::failure::Failure;

pub(super) const UCX_DEVICES: &str = "UCX_NET_DEVICES";
const UCX_PARAMETERS: [&str; 5] = [
    "net_devices",
    "tls",
    "enable_tcp",
    "enable_infiniband",
    "enable_nvlink",
];
const OFI_PARAMETERS: [&str; 2] = ["provider_include", "provider_exclude"];

/// NCCL drops the rest of a longer list without a word.
const NCCL_INTERFACE_LIMIT: usize = 16;
const NCCL_HCA_LIMIT: usize = 32;

pub(super) fn ucx(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.choice_for("ucx", &UCX_PARAMETERS)?;
    let nic = choice.nic();
    if is_infiniband_verbs(nic) {
        let rails = picks.rails(&choice);
        out.set(UCX_DEVICES, list(rails.iter().map(|nic| &nic.port))?);
        set_gid_index(picks, &rails, "UCX_IB_GID_INDEX", out);
    } else {
        out.set(UCX_DEVICES, interfaces(&picks.sockets(&choice, "UCX")?)?);
        if is_sockets(nic) {
            warn_if_held_back(picks, "UCX", "ucx", out);
        } else if is_named {
            let name = &nic.name;
            out.warn(format!(
                "UCX is given TCP, since {name} is for libfabric; use that if you can"
            ));
        }
    }
    // The program may not link that plugin.
    let transports = picks.params.text("transport_ucx_tls").unwrap_or_default();
    if !transports.is_empty() {
        out.set("UCX_TLS", transports);
    }
    Ok(())
}

pub(super) fn ofi(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.choice_for("ofi", &OFI_PARAMETERS)?;
    let nic = choice.nic();
    let provider = match nic.fabric {
        _ if choice.transport() == "ofi" => &nic.offer.driver,
        Fabric::Ethernet | Fabric::Loopback => "tcp",
        _ => "verbs",
    };
    if is_sockets(nic) {
        warn_if_held_back(picks, "libfabric", "ofi", out);
    }
    let core = provider.split(';').next().unwrap_or(provider);
    // The bare name lets the program pick its own layers, unless the user has picked them.
    let layers_matter = OFI_PARAMETERS.iter().any(|name| {
        let list = picks.params.text(&format!("transport_ofi_{name}"));
        list.is_some_and(|list| list.contains("ofi_"))
    });
    out.set("FI_PROVIDER", if layers_matter { provider } else { core });
    // These take one name, never a list.
    if let Ok(sockets) = picks.sockets(&choice, "libfabric") {
        let over_ip = ["net", "sockets", "udp"]
            .into_iter()
            .find(|name| *name == core);
        let name = format!("FI_{}_IFACE", over_ip.unwrap_or("tcp").to_uppercase());
        out.set(&name, interfaces(&sockets[..1])?);
    }
    let device = device(picks, nic);
    match core {
        "verbs" => ofi_verbs(picks, &choice, out)?,
        "psm3" => out.set("PSM3_NIC", list([device])?),
        "opx" => out.set("FI_OPX_HFI_SELECT", unit(device)),
        "psm2" => out.set("HFI_UNIT", unit(device)),
        _ => {}
    }
    if let Some((name, devices)) = ofi_device_list(picks, &picks.rails(&choice))? {
        out.set(name, devices);
    }
    Ok(())
}

/// For a library that is given TCP: says so if its own parameters are the only reason.
fn warn_if_held_back(picks: &Picks, library: &str, transport: &str, out: &mut Variables) {
    if let Ok(better) = picks.choice().map(|choice| choice.nic())
        && !is_sockets(better)
    {
        out.warn(format!(
            "{library} is given TCP although {} is usable; see the transport_{transport}_* parameters",
            better.name
        ));
    }
}

fn ofi_verbs(picks: &Picks, choice: &Choice, out: &mut Variables) -> Result<(), Failure> {
    let nic = choice.nic();
    let device = device(picks, nic);
    out.set("FI_VERBS_DEVICE_NAME", list([device])?);
    if nic.interface.is_some() {
        out.set("FI_VERBS_IFACE", interfaces([nic])?);
    }
    set_gid_index(picks, &[nic], "FI_VERBS_GID_IDX", out);
    for port in picks
        .machine
        .nics
        .iter()
        .filter(|port| port.state != PortState::Down)
    {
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
                 without ofi and ompi",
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

/// The variable and its value, for the two providers that take a list of devices.
fn ofi_device_list(
    picks: &Picks,
    nics: &[&NicUse],
) -> Result<Option<(&'static str, String)>, Failure> {
    let devices = nics.iter().map(|nic| device(picks, nic));
    Ok(match nics.first().map(|nic| nic.fabric) {
        Some(Fabric::Efa) => Some(("FI_EFA_IFACE", list(devices)?)),
        // A Slingshot card's interface and its cxi device have the same number.
        Some(Fabric::Slingshot) => {
            let devices = devices.map(|interface| format!("cxi{}", unit(interface)));
            Some(("FI_CXI_DEVICE_NAME", list(devices)?))
        }
        _ => None,
    })
}

/// Open MPI picks among its own TCP, UCX and libfabric, so each is given the choice.
pub(super) fn ompi(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.choice()?;
    let beneath = [
        ucx(picks, false, out),
        ofi(picks, out),
        ompi_tcp(picks, out),
    ];
    for result in beneath {
        out.tolerate(result)?;
    }
    if is_infiniband_verbs(choice.nic()) || choice.nic().fabric == Fabric::Iwarp {
        let rails = picks.rails(choice);
        out.set(
            OMPI_OPENIB_INCLUDE,
            list(rails.iter().map(|nic| &nic.port))?,
        );
    }
    Ok(())
}

fn ompi_tcp(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let sockets = picks.sockets(picks.choice()?, "Open MPI's TCP")?;
    out.set(OMPI_TCP_INCLUDE, interfaces(&sockets)?);
    if let Some(IpAddr::V6(_)) = sockets[0].address {
        out.set("OMPI_MCA_btl_tcp_disable_family", 4);
    }
    Ok(())
}

/// NCCL pairs GPUs with NICs itself, and needs every rank of a node to see the same ones.
pub(super) fn nccl(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.node_choice()?;
    let usable: Vec<_> = choice.usable().iter().collect();
    if is_infiniband_verbs(choice.nic()) {
        let ports = list(usable.iter().map(|nic| &nic.port))?;
        out.set("NCCL_IB_HCA", format!("={ports}"));
        set_gid_index(picks, &usable, "NCCL_IB_GID_INDEX", out);
        if ports.split(',').count() > NCCL_HCA_LIMIT {
            out.warn(format!(
                "NCCL reads only the first {NCCL_HCA_LIMIT} ports of NCCL_IB_HCA; \
                 choose which with transport_nic_include"
            ));
        }
    } else if picks.machine.nics.iter().any(|nic| is_nccl_hca(nic.fabric)) {
        out.set("NCCL_IB_DISABLE", 1);
    }
    if let Some((name, devices)) = ofi_device_list(picks, &usable)? {
        if is_named {
            out.set("FI_PROVIDER", &choice.nic().offer.driver);
            out.set(name, devices);
        } else if picks.machine.gpus.len() > 1 && usable.len() > 1 {
            out.warn(format!(
                "{name} names this rank's NIC alone, and NCCL needs the whole node's: \
                 give `--for nccl` if the program uses it, else `--for` its own libraries"
            ));
        }
    }
    let mut sockets = picks.node_sockets(&choice, "NCCL")?;
    sockets.truncate(NCCL_INTERFACE_LIMIT);
    out.set("NCCL_SOCKET_IFNAME", format!("={}", interfaces(&sockets)?));
    match sockets[0].address {
        Some(IpAddr::V4(_)) => out.set("NCCL_SOCKET_FAMILY", "AF_INET"),
        Some(IpAddr::V6(_)) => out.set("NCCL_SOCKET_FAMILY", "AF_INET6"),
        None => {}
    }
    Ok(())
}

/// One interface, since Gloo needs as many on every rank of the job.
pub(super) fn gloo(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let sockets = picks.sockets(picks.choice()?, "Gloo")?;
    out.set("GLOO_SOCKET_IFNAME", interfaces(&sockets[..1])?);
    Ok(())
}

fn is_infiniband_verbs(nic: &NicUse) -> bool {
    matches!(nic.fabric, Fabric::InfiniBand | Fabric::Roce)
}

/// Whether NCCL would take such a port for one of its own.
fn is_nccl_hca(fabric: Fabric) -> bool {
    matches!(
        fabric,
        Fabric::InfiniBand | Fabric::Roce | Fabric::Iwarp | Fabric::OmniPath
    )
}

fn interfaces<'a>(nics: impl IntoIterator<Item = &'a NicUse>) -> Result<String, Failure> {
    list(
        nics.into_iter()
            .map(|nic| nic.interface.as_ref().unwrap_or(&nic.name)),
    )
}

fn rdma_port<'a>(picks: &Picks<'a>, nic: &NicUse) -> Option<&'a RdmaPort> {
    picks.machine.nic(&nic.port)?.rdma.as_ref()
}

/// The verbs device without its port, else the interface.
fn device<'a>(picks: &Picks<'a>, nic: &'a NicUse) -> &'a str {
    rdma_port(picks, nic).map_or(&nic.name, |port| &port.device)
}

/// The number that ends a name such as `hfi1_0`.
fn unit(name: &str) -> u32 {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    name[stem.len()..].parse().unwrap_or(0)
}

/// Names the RoCE GID of the chosen address. One variable covers all ports, so they must agree.
fn set_gid_index(picks: &Picks, nics: &[&NicUse], name: &str, out: &mut Variables) {
    let index = |nic: &&NicUse| {
        let address = nic.address.filter(|_| nic.fabric == Fabric::Roce)?;
        Some(rdma_port(picks, nic)?.gid_for(Some(address))?.index)
    };
    let indices: BTreeSet<_> = nics.iter().map(index).collect();
    if let (1, Some(Some(index))) = (indices.len(), indices.first()) {
        out.set(name, index);
    }
}
