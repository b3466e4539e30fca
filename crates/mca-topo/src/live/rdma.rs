//! RDMA ports from sysfs, each joined with the interface on top of it.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use mca_core::machine::{Fabric, Gid, GidKind, Nic, PortState, RdmaPort};

use super::interfaces::Interface;
use super::{purpose, sysfs};
use crate::outline::port_state;

/// Every NIC: the RDMA ports, then the interfaces that belong to none.
///
/// A paravirtual NIC stands for its slave function, whose RDMA device reaches nobody.
pub(super) fn join_ports(root: &Path, mut interfaces: Vec<Interface<'_>>) -> Vec<Nic> {
    let class = root.join("sys/class/infiniband");
    let mut nics = Vec::new();
    let slaves = interfaces.extract_if(.., |interface| interface.is_slave);
    let slaves: Vec<_> = slaves.filter_map(|slave| slave.device).collect();
    for name in sysfs::entries(&class) {
        let device = Device::new(root, class.join(&name), name);
        if device
            .hardware
            .as_ref()
            .is_some_and(|own| slaves.contains(own))
        {
            continue;
        }
        for &number in &device.ports {
            nics.push(device.port(number, &mut interfaces));
        }
    }
    nics.extend(interfaces.into_iter().map(|interface| interface.nic));
    nics
}

pub(super) fn is_down(root: &Path, port: &RdmaPort) -> bool {
    let folder = format!("sys/class/infiniband/{}/ports/{}", port.device, port.port);
    let state = code(root.join(folder).join("state"));
    state.is_none_or(|number| port_state(&number) != PortState::Up)
}

struct Device {
    name: String,
    folder: PathBuf,
    ports: Vec<u8>,
    hardware: Option<PathBuf>,
    /// The interface that a software device, such as Soft-RoCE, runs on.
    parent: Option<String>,
    unopenable: Option<String>,
}

/// A slot of a GID table, and the interface that it belongs to.
struct Slot {
    gid: Gid,
    interface: Option<String>,
}

impl Device {
    fn new(root: &Path, folder: PathBuf, name: String) -> Self {
        Self {
            ports: sysfs::numbered(folder.join("ports"), ""),
            hardware: folder.join("device").canonicalize().ok(),
            parent: sysfs::text(folder.join("parent")),
            unopenable: try_to_open(root, &name).err(),
            name,
            folder,
        }
    }

    fn port(&self, number: u8, interfaces: &mut Vec<Interface<'_>>) -> Nic {
        let folder = self.folder.join(format!("ports/{number}"));
        let function = self.hardware.as_deref().and_then(sysfs::pci_function);
        let own_fabric = function.as_ref().and_then(|(id, _)| id.own_fabric());
        let fabric = own_fabric.unwrap_or_else(|| self.fabric(&folder));
        let slots = slots(&folder);
        let mut nic = Nic::rdma(&self.name, number, fabric);
        nic.state = code(folder.join("state")).map_or(PortState::Unknown, |n| port_state(&n));
        nic.bandwidth = sysfs::quantity(folder.join("rate")).map(|gb| (gb * 1e9) as u64);
        nic.location = function.map(|(_, place)| place).unwrap_or_default();
        nic.is_management =
            fabric == Fabric::InfiniBand && purpose::leads_to_nvswitches(&self.folder);
        let mut unopenable = self.unopenable.clone();
        if let Some(index) = self.interface(number, &slots, interfaces) {
            let upper = interfaces.remove(index).nic;
            let on_ethernet = upper.fabric == Fabric::Ethernet;
            if self.parent.is_some() || nic.location.pci.is_none() {
                nic.location = upper.location;
                nic.is_virtual = upper.is_virtual;
            }
            // On Ethernet the rate is the speed rounded to one that InfiniBand has, or invented.
            if on_ethernet {
                nic.bandwidth = upper
                    .bandwidth
                    .or(nic.bandwidth.filter(|_| self.parent.is_none()));
            }
            if on_ethernet && upper.state == PortState::Up && nic.state == PortState::Down {
                nic.state = PortState::Up;
                unopenable = Some("its RDMA port is down, though its interface is up".to_owned());
            }
            // Verbs work while the interface is down, but its addresses do not.
            if upper.state == PortState::Up || nic.state != PortState::Up {
                nic.addresses = upper.addresses;
                nic.routes = upper.routes;
            }
            (nic.interface, nic.index) = (upper.interface, upper.index);
            (nic.aliases, nic.labels, nic.mtu) = (upper.aliases, upper.labels, upper.mtu);
            nic.is_wireless = upper.is_wireless;
            nic.is_management |= upper.is_management;
            (nic.pkey, nic.parent) = (upper.pkey, upper.parent);
        }
        if let Some(rdma) = &mut nic.rdma {
            rdma.gids = slots.into_iter().map(|slot| slot.gid).collect();
            rdma.unopenable = unopenable;
        }
        nic
    }

    fn fabric(&self, port: &Path) -> Fabric {
        const RNIC: &str = "4";
        const USNIC: [&str; 2] = ["5", "6"];
        let node_type = code(self.folder.join("node_type")).unwrap_or_default();
        match sysfs::text(port.join("link_layer")).as_deref() {
            _ if node_type == RNIC => Fabric::Iwarp,
            _ if USNIC.contains(&node_type.as_str()) => Fabric::Ethernet,
            Some("InfiniBand") => Fabric::InfiniBand,
            Some("Ethernet") => Fabric::Roce,
            _ => Fabric::Unknown,
        }
    }

    /// Of the interfaces on this port, such as VLANs or partitions, the first that has an address.
    fn interface(&self, port: u8, slots: &[Slot], all: &[Interface<'_>]) -> Option<usize> {
        let is_on_port = |interface: &Interface<'_>| {
            let name = Some(&interface.link.name);
            let same_function = self.hardware.is_some()
                && interface.device == self.hardware
                && (self.ports.len() == 1 || interface.port == Some(port));
            same_function
                || self.parent.as_ref() == name
                || slots.iter().any(|slot| slot.belongs_to(interface))
        };
        let on_port = all.iter().enumerate().filter(|(_, i)| is_on_port(i));
        let best = on_port.min_by_key(|(_, interface)| {
            let mut addresses = interface.link.addresses.iter().map(|own| own.address());
            let routable = |ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            (!addresses.any(routable), interface.link.master.is_some())
        });
        best.map(|(index, _)| index)
    }
}

impl Slot {
    fn belongs_to(&self, interface: &Interface<'_>) -> bool {
        let Interface { link, nic, .. } = interface;
        // An IPoIB hardware address is four bytes and then the port's GID.
        if link.hardware_address.get(12..) == Some(&self.gid.value.octets()[8..]) {
            return true;
        }
        // The name may be from another namespace, where `eth0` is not our veth.
        let address = IpAddr::V6(self.gid.value).to_canonical();
        self.interface.as_ref() == Some(&link.name)
            && (!nic.is_virtual || link.addresses.iter().any(|own| own.address() == address))
    }
}

/// The number in a line such as `4: ACTIVE`.
fn code(file: PathBuf) -> Option<String> {
    Some(sysfs::text(file)?.split(':').next()?.to_owned())
}

/// The slots in use. Those of other containers cannot be read, and may come before ours.
fn slots(port: &Path) -> Vec<Slot> {
    let slot = |index: u32| {
        let value: Ipv6Addr = sysfs::value(port.join(format!("gids/{index}")))?;
        if value.segments()[4..] == [0; 4] {
            return None;
        }
        let attribute = |name| sysfs::text(port.join(format!("gid_attrs/{name}/{index}")));
        let kind = match attribute("types").as_deref() {
            Some("RoCE v2") => GidKind::V2,
            _ => GidKind::V1,
        };
        Some(Slot {
            gid: Gid::new(index, value, kind),
            interface: attribute("ndevs"),
        })
    };
    let indices = sysfs::numbered(port.join("gids"), "");
    indices.into_iter().filter_map(slot).collect()
}

/// Opens and closes the device node, which allocates nothing on the card.
fn try_to_open(root: &Path, device: &str) -> Result<(), String> {
    let class = root.join("sys/class/infiniband_verbs");
    let is_ours =
        |node: &String| sysfs::text(class.join(node).join("ibdev")).as_deref() == Some(device);
    let Some(node) = sysfs::entries(&class).into_iter().find(is_ours) else {
        return Err("it has no verbs device node; load the ib_uverbs module".to_owned());
    };
    let node = format!("dev/infiniband/{node}");
    let opened = OpenOptions::new()
        .read(true)
        .write(true)
        .open(root.join(&node));
    opened.map(drop).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            format!("/{node} does not exist; in a container, pass the device in")
        }
        _ => format!("/{node} will not open: {error}; give this user and its cgroup access"),
    })
}
