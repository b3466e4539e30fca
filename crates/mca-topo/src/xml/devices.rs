//! NICs from the operating-system devices in an XML file, which names no link layer.

use std::collections::{BTreeMap, HashSet};

use mca_core::machine::{Fabric, Gid, GidKind, Nic, PortState};

use super::element::Element;
use crate::outline::{Function, port_state};
use crate::pci::PciId;

const IPOIB_ADDRESS_BYTES: usize = 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    Interface,
    Verbs,
    #[default]
    Other,
}

#[derive(Default)]
pub(super) struct OsDevice {
    name: String,
    kind: Kind,
    function: usize,
    /// For an interface: the length of its hardware address, and the RDMA port beneath it.
    address_bytes: Option<usize>,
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
        // Format 3 turned the number into a set of flags.
        let kind = match (format, number) {
            // BXI is listed as a network, but has no interface.
            _ if tag.get("subtype") == Some("BXI") => Kind::Other,
            (..=2, Some(2)) => Kind::Interface,
            (..=2, Some(3)) => Kind::Verbs,
            (3.., Some(flags)) if flags & 32 != 0 => Kind::Verbs,
            (3.., Some(flags)) if flags & 16 != 0 => Kind::Interface,
            _ => Kind::Other,
        };
        Self {
            name: tag.get("name").unwrap_or_default().to_owned(),
            kind,
            function,
            ..Self::default()
        }
    }

    /// Whether it is a GPU runtime's handle, such as `cuda0`.
    pub(super) fn computes(&self) -> bool {
        let runtime = self.name.trim_end_matches(|c: char| c.is_ascii_digit());
        self.kind == Kind::Other && matches!(runtime, "cuda" | "nvml" | "rsmi" | "ze")
    }

    pub(super) fn note(&mut self, name: &str, value: &str) {
        match name {
            "Address" => self.address_bytes = Some(value.split(':').count()),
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

pub(super) fn nics(mut devices: Vec<OsDevice>, functions: &[Function]) -> Vec<Nic> {
    devices.retain(|device| device.kind != Kind::Other && !device.name.is_empty());
    // Shortest name first, so that a port pairs with `ib0` rather than `ib0.8001`.
    devices.sort_by_key(|device| (device.function, device.name.len()));
    let mut by_function = BTreeMap::<usize, (Vec<OsDevice>, Vec<OsDevice>)>::new();
    for device in devices {
        let (verbs, interfaces) = by_function.entry(device.function).or_default();
        match device.kind {
            Kind::Verbs => verbs.push(device),
            _ => interfaces.push(device),
        }
    }
    let mut nics = Vec::new();
    for (function, (verbs, mut interfaces)) in by_function {
        let Function { id, location, .. } = &functions[function];
        let first = nics.len();
        let is_cxi = |device: &mut OsDevice| device.name.starts_with("cxi");
        let cxi = interfaces.extract_if(.., is_cxi).last();
        for device in verbs {
            nics.extend(rdma_ports(device, &mut interfaces, *id));
        }
        nics.extend(interfaces.iter().map(|device| interface(device, *id)));
        for nic in &mut nics[first..] {
            nic.location = location.clone();
            nic.cxi = cxi.as_ref().map(|device| device.name.clone());
        }
    }
    let mut names = HashSet::new();
    nics.retain(|nic| names.insert(nic.name.clone()));
    nics
}

fn interface(device: &OsDevice, id: PciId) -> Nic {
    let mut nic = Nic::interface(&device.name);
    nic.fabric = id.own_fabric().unwrap_or(match device.address_bytes {
        Some(IPOIB_ADDRESS_BYTES) => Fabric::InfiniBand,
        _ => Fabric::Ethernet,
    });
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
        let address_bytes = interface.as_ref().and_then(|own| own.address_bytes);
        let mut nic = Nic::rdma(&device.name, number, fabric(id, &port, address_bytes));
        nic.interface = interface.map(|own| own.name);
        nic.state = port.state;
        if let Some(rdma) = &mut nic.rdma {
            rdma.gids = port.gids;
        }
        nic
    });
    nics.collect()
}

fn fabric(id: PciId, port: &Port, address_bytes: Option<usize>) -> Fabric {
    if let Some(fabric) = id.own_fabric() {
        return fabric;
    }
    let is_infiniband = match (address_bytes, port.lid) {
        (Some(bytes), _) => bytes == IPOIB_ADDRESS_BYTES,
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
