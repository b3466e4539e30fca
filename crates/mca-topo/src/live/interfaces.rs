//! The hardware beneath each network interface.

use std::path::{Path, PathBuf};

use mca_core::machine::{Fabric, Nic, PortState};

use super::netlink::Link;
use super::{purpose, sysfs};
use crate::outline::IPOIB_ADDRESS_BYTES;

/// Kinds that send through their members.
const GROUPS: [&str; 4] = ["bond", "team", "bridge", "openvswitch"];
/// Kinds that send, without tunnelling, through the interface they are stacked on.
const STACKED: [&str; 6] = ["vlan", "macvlan", "ipvlan", "macsec", "ipoib", "dsa"];
/// The kernel's own limit on stacking.
const STACK_LIMIT: usize = 8;

pub(super) struct Interface<'a> {
    pub(super) link: &'a Link,
    pub(super) nic: Nic,
    /// Its device's folder, with no links in the path.
    pub(super) device: Option<PathBuf>,
    /// Which of that device's ports it is, from 1.
    pub(super) port: Option<u8>,
    /// It speeds up a paravirtual NIC, through which alone it may be used.
    pub(super) is_slave: bool,
}

pub(super) fn describe<'a>(root: &Path, links: &'a [Link]) -> Vec<Interface<'a>> {
    let mut interfaces: Vec<_> = links.iter().map(|link| interface(root, link)).collect();
    for _ in 0..STACK_LIMIT {
        let mut changed = false;
        for index in 0..interfaces.len() {
            if let Some(beneath) = inheritance(&interfaces[index], &interfaces) {
                let Interface { link, nic, .. } = &mut interfaces[index];
                changed |= nic.is_virtual || nic.location != beneath.location;
                nic.is_virtual = false;
                nic.location = beneath.location;
                (nic.is_wireless, nic.is_management) = (beneath.is_wireless, beneath.is_management);
                let own = own_folder(root, link).and_then(speed);
                // A bond adds up its members' speeds, while a paravirtual NIC's own is made up.
                nic.bandwidth = match link.kind {
                    Some(_) => own.or(beneath.bandwidth),
                    None => beneath.bandwidth.or(own),
                };
            }
        }
        if !changed {
            break;
        }
    }
    for Interface {
        link,
        nic,
        is_slave,
        ..
    } in &mut interfaces
    {
        let master = link
            .master
            .and_then(|index| links.iter().find(|other| other.index == index));
        *is_slave = master.is_some_and(|master| master.kind.is_none());
        nic.bandwidth = nic.bandwidth.into_iter().chain(link.shaped_to).min();
    }
    interfaces
}

fn interface<'a>(root: &Path, link: &'a Link) -> Interface<'a> {
    let mut nic = Nic::interface(&link.name);
    nic.index = Some(link.index);
    nic.aliases.clone_from(&link.aliases);
    nic.labels.clone_from(&link.labels);
    nic.mtu = link.mtu;
    nic.state = if link.is_up {
        PortState::Up
    } else {
        PortState::Down
    };
    nic.addresses.clone_from(&link.addresses);
    nic.routes.clone_from(&link.routes);
    if link.is_loopback {
        nic.fabric = Fabric::Loopback;
    } else if link.hardware_address.len() == IPOIB_ADDRESS_BYTES {
        nic.fabric = Fabric::InfiniBand;
    }
    nic.is_virtual = link.is_loopback || link.kind.as_ref().is_some_and(|kind| kind != "ipoib");
    nic.is_bridge = link.kind.as_deref() == Some("bridge");
    nic.is_wireless = purpose::is_radio(&root.join("sys/class/net").join(&link.name))
        && own_folder(root, link).is_some();
    let (mut device, mut port) = (None, None);
    // A virtual interface's speed is a number that its driver made up, so it is not read.
    if !nic.is_virtual {
        let folder = own_folder(root, link);
        let on_bus = |(bus, name)| root.join(format!("sys/bus/{bus}/devices/{name}"));
        let path = folder.as_ref().map(|folder| folder.join("device"));
        let path = path.or_else(|| link.parent_device.clone().map(on_bus));
        device = path.and_then(|path| path.canonicalize().ok());
        if let Some((id, location)) = device.as_deref().and_then(sysfs::pci_function) {
            nic.fabric = id.own_fabric().unwrap_or(nic.fabric);
            nic.location = location;
            nic.is_wireless |= id.is_radio();
        }
        nic.is_management = device
            .as_ref()
            .is_some_and(|device| purpose::leads_to_bmc(root, device));
        if let Some(folder) = folder {
            nic.is_virtual = device.is_none();
            port = sysfs::value(folder.join("dev_port")).and_then(|n: u8| n.checked_add(1));
            let pkey = sysfs::text(folder.join("pkey"));
            nic.pkey = pkey.and_then(|key| u16::from_str_radix(key.strip_prefix("0x")?, 16).ok());
            nic.parent = sysfs::text(folder.join("parent"));
            nic.cxi = sysfs::entries(folder.join("device/cxi")).pop();
            nic.bandwidth = speed(folder);
        }
        nic.bandwidth = link.top_speed.or(nic.bandwidth);
    }
    Interface {
        link,
        nic,
        device,
        port,
        is_slave: false,
    }
}

/// Its folder in sysfs, unless that is another namespace's interface of the same name.
fn own_folder(root: &Path, link: &Link) -> Option<PathBuf> {
    let folder = root.join("sys/class/net").join(&link.name);
    let bytes = link.hardware_address.iter();
    let address: Vec<_> = bytes.map(|byte| format!("{byte:02x}")).collect();
    let same = sysfs::value(folder.join("ifindex")) == Some(link.index)
        && sysfs::text(folder.join("address"))? == address.join(":");
    same.then_some(folder)
}

fn speed(folder: PathBuf) -> Option<u64> {
    // Old kernels write "unknown" as the largest unsigned number, which does not parse.
    let megabits: i32 = sysfs::value(folder.join("speed"))?;
    (megabits > 0).then(|| megabits as u64 * 1_000_000)
}

/// The place, speed and purpose of the hardware that `upper` sends through, if it has none of its own.
fn inheritance(upper: &Interface<'_>, all: &[Interface<'_>]) -> Option<Nic> {
    let link = upper.link;
    let is_stacked = match link.kind.as_deref() {
        _ if link.is_loopback => return None,
        Some(kind) if STACKED.contains(&kind) => true,
        Some(kind) if GROUPS.contains(&kind) => false,
        // A paravirtual NIC leads the PCI function that accelerates it.
        None => false,
        Some(_) => return None,
    };
    let is_beneath = |other: &&Interface<'_>| match is_stacked {
        true => link.lower == Some(other.link.index) && other.link.index != link.index,
        false => other.link.master == Some(link.index),
    };
    let beneath = all.iter().filter(is_beneath).map(|other| &other.nic);
    let mut beneath: Vec<_> = beneath.filter(|nic| !nic.is_virtual).collect();
    if beneath.iter().any(|nic| nic.state == PortState::Up) {
        beneath.retain(|nic| nic.state == PortState::Up);
    }
    // A paravirtual NIC's slow path may be listed as a member too.
    if link.kind.is_none() {
        beneath = Vec::from_iter(beneath.into_iter().max_by_key(|nic| nic.bandwidth));
    }
    let (first, others) = beneath.split_first()?;
    let mut location = first.location.clone();
    for other in others.iter().map(|nic| &nic.location) {
        let pairs = location.bridges.iter().zip(&other.bridges);
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        location.bridges.truncate(shared);
        location.cpus = location.cpus.iter().chain(other.cpus.iter()).collect();
        location.slot_bandwidth = None;
    }
    let mut hardware = Nic::default();
    hardware.location = location;
    hardware.bandwidth = beneath.iter().filter_map(|nic| nic.bandwidth).max();
    hardware.is_wireless = beneath.iter().all(|nic| nic.is_wireless);
    hardware.is_management = beneath.iter().all(|nic| nic.is_management);
    Some(hardware)
}
