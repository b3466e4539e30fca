//! NICs from the operating-system devices in an XML file, which names no link layer.

use std::collections::{BTreeMap, HashSet};

use mca_core::machine::{Fabric, Gid, GidKind, Nic, PortState};

use super::element::Element;
use crate::outline::{Function, IPOIB_ADDRESS_BYTES, port_state};
use crate::pci::PciId;

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    Interface,
    Verbs,
    /// A Slingshot card's own device, which hwloc lists as a network beside the card's interface.
    Cxi,
    #[default]
    Other,
}

#[derive(Default)]
pub(super) struct OsDevice {
    name: String,
    kind: Kind,
    function: usize,
    /// For an interface: its hardware address, and the RDMA port beneath it.
    address: Option<String>,
    on_port: Option<u8>,
    ports: BTreeMap<u8, Port>,
}

#[derive(Default)]
struct Port {
    state: PortState,
    lid: Option<u32>,
    gids: Vec<Gid>,
}

impl OsDevice {
    pub(super) fn new(tag: &Element<'_>, format: u32, function: usize) -> Self {
        let number = tag.get("osdev_type").and_then(|n| n.parse::<u32>().ok());
        let name = tag.get("name").unwrap_or_default();
        // Format 3 turned the number into a set of flags.
        let kind = match (format, number) {
            // BXI is listed as a network, but has no interface.
            _ if tag.get("subtype") == Some("BXI") => Kind::Other,
            _ if stem(name) == "cxi" => Kind::Cxi,
            (..=2, Some(2)) => Kind::Interface,
            (..=2, Some(3)) => Kind::Verbs,
            (3.., Some(flags)) if flags & 32 != 0 => Kind::Verbs,
            (3.., Some(flags)) if flags & 16 != 0 => Kind::Interface,
            _ => Kind::Other,
        };
        Self {
            name: name.to_owned(),
            kind,
            function,
            ..Self::default()
        }
    }

    /// Whether it is a GPU runtime's handle, such as `cuda0`.
    pub(super) fn computes(&self) -> bool {
        self.kind == Kind::Other && matches!(stem(&self.name), "cuda" | "nvml" | "rsmi" | "ze")
    }

    /// Whether its hardware address is IPoIB's, if the file gives one.
    fn is_ipoib(&self) -> Option<bool> {
        Some(self.address.as_ref()?.split(':').count() == IPOIB_ADDRESS_BYTES)
    }

    pub(super) fn note(&mut self, name: &str, value: &str) {
        match name {
            "Address" => self.address = Some(value.to_owned()),
            "Port" => self.on_port = value.parse().ok(),
            _ => drop(self.note_port(name, value)),
        }
    }

    /// Takes in `Port1State`, `Port1LID` and `Port1GID0`.
    fn note_port(&mut self, name: &str, value: &str) -> Option<()> {
        let rest = name.strip_prefix("Port")?;
        let (number, field) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let port = self.ports.entry(number.parse().ok()?).or_default();
        match field {
            "State" => port.state = port_state(value),
            "LID" => port.lid = u32::from_str_radix(value.trim_start_matches("0x"), 16).ok(),
            _ => {
                let index = field.strip_prefix("GID")?.parse().ok()?;
                let gid = Gid::new(index, value.parse().ok()?, GidKind::V1);
                port.gids.push(gid);
            }
        }
        Some(())
    }
}

/// A name without the number at its end.
fn stem(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

pub(super) fn nics(mut devices: Vec<OsDevice>, functions: &[Function]) -> Vec<Nic> {
    devices.retain(|device| device.kind != Kind::Other && !device.name.is_empty());
    replace_slaves(&mut devices, functions);
    let has_interface = devices.iter().any(|device| device.kind == Kind::Interface);
    let has_bmc = functions
        .iter()
        .any(|function| function.id.is_bmc_graphics());
    // Shortest name first, so that a port pairs with `ib0` rather than `ib0.8001`.
    devices.sort_by_key(|device| (device.function, device.name.len()));
    let mut devices = devices.into_iter().peekable();
    let mut nics = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        let (id, first) = (function.id, nics.len());
        let own = std::iter::from_fn(|| devices.next_if(|device| device.function == index));
        let (mut interfaces, others): (Vec<_>, Vec<_>) =
            own.partition(|own| own.kind == Kind::Interface);
        let cxi = others
            .iter()
            .find(|own| own.kind == Kind::Cxi)
            .map(|own| own.name.clone());
        for device in others.into_iter().filter(|own| own.kind == Kind::Verbs) {
            nics.extend(rdma_ports(device, &mut interfaces, id));
        }
        nics.extend(interfaces.iter().map(|device| interface(device, id)));
        if let Some(name) = cxi.as_ref().filter(|_| nics.len() == first) {
            let mut nic = Nic::default();
            (nic.name, nic.fabric) = (name.clone(), Fabric::Slingshot);
            nics.push(nic);
        }
        // A container's interfaces, and a hypervisor's, are not listed under their cards.
        if !has_interface && nics.len() == first {
            nics.extend(function.unnamed_nic());
        }
        for nic in &mut nics[first..] {
            nic.cxi.clone_from(&cxi);
            nic.location = function.location.clone();
            nic.is_management = has_bmc && id.is_usb_controller();
        }
    }
    let mut names = HashSet::new();
    nics.retain(|nic| names.insert(nic.name.clone()));
    nics
}

/// Puts each paravirtual NIC in the place of its slave function, with which it shares a hardware address.
fn replace_slaves(devices: &mut Vec<OsDevice>, functions: &[Function]) {
    let is_on_pci = |device: &OsDevice| functions[device.function].location.pci.is_some();
    let on_pci = devices.iter().filter(|device| is_on_pci(device));
    let owners: BTreeMap<_, _> = on_pci
        .filter_map(|own| Some((own.address.clone()?, own.function)))
        .collect();
    let slave = |device: &OsDevice| {
        owners
            .get(device.address.as_ref()?)
            .filter(|_| !is_on_pci(device))
    };
    let slaves: HashSet<_> = devices.iter().filter_map(slave).collect();
    devices.retain(|device| !slaves.contains(&device.function));
    for device in devices {
        device.function = slave(device).map_or(device.function, |&function| function);
    }
}

fn interface(device: &OsDevice, id: PciId) -> Nic {
    let mut nic = Nic::interface(&device.name);
    nic.fabric = id
        .own_fabric()
        .unwrap_or(match device.is_ipoib().unwrap_or(id.is_infiniband()) {
            true => Fabric::InfiniBand,
            false => Fabric::Ethernet,
        });
    // The kernel and udev both begin a radio's name so.
    nic.is_wireless = id.is_radio()
        || ["wl", "ww"]
            .iter()
            .any(|start| device.name.starts_with(start));
    nic
}

/// One NIC for each port of `device`, each taking its own out of `interfaces`.
fn rdma_ports(mut device: OsDevice, interfaces: &mut Vec<OsDevice>, id: PciId) -> Vec<Nic> {
    if device.ports.is_empty() {
        device.ports.insert(1, Port::default());
    }
    let only_port = device.ports.len() == 1;
    let nics = device.ports.into_iter().map(|(number, port)| {
        let on_port = |other: &OsDevice| other.on_port == Some(number);
        let own = interfaces.iter().position(on_port).or_else(|| {
            let unplaced = |other: &OsDevice| only_port || other.on_port.is_none();
            interfaces.iter().position(unplaced)
        });
        let interface = own.map(|index| interfaces.remove(index));
        let is_ipoib = interface.as_ref().and_then(OsDevice::is_ipoib);
        let mut nic = Nic::rdma(&device.name, number, fabric(id, &port, is_ipoib));
        nic.interface = interface.map(|own| own.name);
        nic.state = port.state;
        if let Some(rdma) = &mut nic.rdma {
            rdma.gids = port.gids;
        }
        nic
    });
    nics.collect()
}

fn fabric(id: PciId, port: &Port, is_ipoib: Option<bool>) -> Fabric {
    if let Some(fabric) = id.own_fabric() {
        return fabric;
    }
    let is_infiniband = match (is_ipoib, port.lid) {
        (Some(is_ipoib), _) => is_ipoib,
        // An active InfiniBand port always has a LID. Some Ethernet drivers report 1.
        (None, Some(0)) if port.state == PortState::Up => false,
        (None, Some(2..)) => true,
        (None, Some(1)) => id.is_infiniband() || !id.may_speak_iwarp(),
        (None, _) => id.is_infiniband(),
    };
    if is_infiniband {
        Fabric::InfiniBand
    } else if id.may_speak_iwarp() && port.gids.is_empty() {
        Fabric::Iwarp
    } else {
        Fabric::Roce
    }
}
