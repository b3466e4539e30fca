//! Discovery against made-up `/sys`, `/proc` and `/dev` trees.

mod purposes;
#[cfg(feature = "hwloc")]
mod readers;

use std::fs;
use std::os::unix::fs::symlink;

use mca_core::machine::{Fabric, GidKind};
use tempfile::TempDir;

use super::*;

const MELLANOX: (u16, u16) = (0x15b3, 0x101b);
const GIGABIT: u64 = 1_000_000_000;

/// Two packages, each a NUMA node of 16 CPUs.
struct Host {
    root: TempDir,
    links: Vec<Link>,
}

impl Host {
    fn empty() -> Self {
        let root = TempDir::new().unwrap();
        let links = Vec::new();
        Self { root, links }
    }

    fn new() -> Self {
        let host = Self::empty();
        host.write("sys/devices/system/cpu/online", "0-31");
        for (node, cpus) in ["0-15", "16-31"].into_iter().enumerate() {
            host.write(&format!("sys/devices/system/node/node{node}/cpulist"), cpus);
            let topology = format!("sys/devices/system/cpu/cpu{}/topology", node * 16);
            host.write(&format!("{topology}/core_siblings_list"), cpus);
            host.write(&format!("{topology}/physical_package_id"), node);
        }
        host
    }

    fn write(&self, file: &str, text: impl ToString) {
        let file = self.root.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text.to_string() + "\n").unwrap();
    }

    /// Relative, as in sysfs.
    fn symlink(&self, file: &str, target: &str) {
        let depth = file.matches('/').count();
        let file = self.root.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let up = "../".repeat(depth);
        symlink(up + target, file).unwrap();
    }

    /// A PCI function behind a root port. Gives its folder.
    fn card(&self, bus: u8, node: i32, (vendor, device): (u16, u16)) -> String {
        let address = format!("0000:{bus:02x}:00.0");
        let folder = format!("sys/devices/pci0000:00/0000:00:{bus:02x}.0/{address}");
        let cpus = ["0-31", "0-15", "16-31"][(node + 1) as usize];
        for (file, text) in [
            ("class", "0x020000"),
            ("vendor", &format!("{vendor:#06x}")),
            ("device", &format!("{device:#06x}")),
            ("numa_node", &node.to_string()),
            ("local_cpulist", cpus),
            ("current_link_speed", "16.0 GT/s PCIe"),
            ("current_link_width", "16"),
        ] {
            self.write(&format!("{folder}/{file}"), text);
        }
        self.symlink(&format!("sys/bus/pci/devices/{address}"), &folder);
        folder
    }

    /// An interface that only netlink lists.
    fn link(&mut self, name: &str, kind: Option<&str>) -> &mut Link {
        let index = self.links.len() as u32 + 1;
        self.links.push_mut(Link {
            index,
            name: name.to_owned(),
            is_up: true,
            hardware_address: vec![2, 0, 0, 0, 0, index as u8],
            kind: kind.map(str::to_owned),
            ..Link::default()
        })
    }

    fn interface(&mut self, name: &str, card: &str, megabits: i32) -> &mut Link {
        let index = self.links.len() + 1;
        let folder = format!("sys/class/net/{name}");
        self.write(&format!("{folder}/ifindex"), index);
        let address = format!("02:00:00:00:00:{index:02x}");
        self.write(&format!("{folder}/address"), address);
        self.write(&format!("{folder}/speed"), megabits);
        self.symlink(&format!("{folder}/device"), card);
        self.link(name, None)
    }

    fn rdma(&self, name: &str, card: Option<&str>, link_layer: &str) {
        let folder = format!("sys/class/infiniband/{name}");
        self.write(&format!("{folder}/node_type"), "1: CA");
        self.port(name, "state", "4: ACTIVE");
        self.port(name, "rate", "200 Gb/sec (4X HDR)");
        self.port(name, "link_layer", link_layer);
        if let Some(card) = card {
            self.symlink(&format!("{folder}/device"), card);
        }
        self.write(&format!("sys/class/infiniband_verbs/u{name}/ibdev"), name);
        self.write(&format!("dev/infiniband/u{name}"), "");
    }

    fn port(&self, device: &str, file: &str, text: &str) {
        self.write(
            &format!("sys/class/infiniband/{device}/ports/1/{file}"),
            text,
        );
    }

    fn gid(&self, device: &str, slot: u32, value: &str, kind: &str, interface: &str) {
        self.port(device, &format!("gids/{slot}"), value);
        self.port(device, &format!("gid_attrs/types/{slot}"), kind);
        self.port(device, &format!("gid_attrs/ndevs/{slot}"), interface);
    }

    fn machine(&self) -> Machine {
        let root = self.root.path();
        assemble(root, sysfs_outline(root), nics(root, &self.links))
    }

    fn nic(&self, name: &str) -> Nic {
        self.machine().nic(name).expect(name).clone()
    }
}

#[test]
fn arp_ignore_is_the_greater_of_the_hosts_and_the_interfaces() {
    let mut host = Host::new();
    host.link("eth0", Some("veth")).addresses = vec!["10.0.0.1/24".parse().unwrap()];
    assert_eq!(host.nic("eth0").arp_ignore, None);
    for (all, own, expected) in [(0, 0, false), (1, 0, true), (0, 2, true), (3, 1, false)] {
        host.write("proc/sys/net/ipv4/conf/all/arp_ignore", all);
        host.write("proc/sys/net/ipv4/conf/eth0/arp_ignore", own);
        assert_eq!(host.nic("eth0").arp_ignore, Some(expected));
    }
}

#[test]
fn an_interface_gets_its_place_and_speed() {
    let mut host = Host::new();
    host.interface("eth0", &host.card(1, 1, MELLANOX), 25_000);
    host.interface("eth1", &host.card(2, -1, MELLANOX), -1);
    let Nic {
        location,
        bandwidth,
        is_virtual,
        ..
    } = host.nic("eth0");
    assert_eq!(location.pci.unwrap().to_string(), "0000:01:00.0");
    assert_eq!(location.bridges, ["pci0000:00", "0000:00:01.0"]);
    assert_eq!(location.cpus.to_string(), "16-31");
    assert_eq!(location.slot_bandwidth, Some(252_062_000_000));
    assert_eq!((bandwidth, is_virtual), (Some(25 * GIGABIT), false));
    let unplaced = host.nic("eth1");
    assert!(unplaced.location.cpus.is_empty(), "node -1 is unknown");
    assert_eq!(unplaced.bandwidth, None);
    assert_eq!(host.machine().packages[1].cpus.to_string(), "16-31");
}

#[test]
fn another_namespaces_sysfs_is_not_believed() {
    let mut host = Host::new();
    host.interface("eth0", &host.card(1, 0, MELLANOX), 25_000)
        .hardware_address[0] = 6;
    host.card(2, 1, MELLANOX);
    host.link("net1", None).parent_device = Some(("pci".into(), "0000:02:00.0".into()));
    let namesake = host.nic("eth0");
    assert_eq!((namesake.location.pci, namesake.bandwidth), (None, None));
    assert_eq!(host.nic("net1").location.cpus.to_string(), "16-31");
}

#[test]
fn bonds_and_vlans_inherit_their_hardware() {
    let mut host = Host::new();
    host.link("bond0.7", Some("vlan")).lower = Some(2);
    host.link("bond0", Some("bond"));
    host.interface("eth0", &host.card(1, 1, MELLANOX), 25_000)
        .master = Some(2);
    host.interface("eth1", &host.card(2, 1, MELLANOX), 25_000)
        .master = Some(2);
    host.link("br0", Some("bridge"));
    host.link("veth0", Some("veth")).master = Some(5);
    host.link("vx0", Some("vxlan")).lower = Some(3);
    for name in ["bond0", "bond0.7"] {
        let nic = host.nic(name);
        assert_eq!((nic.is_virtual, nic.bandwidth), (false, Some(25 * GIGABIT)));
        assert_eq!(nic.location.cpus.to_string(), "16-31");
        assert_eq!(nic.location.bridges, ["pci0000:00"]);
    }
    for name in ["br0", "veth0", "vx0"] {
        assert!(host.nic(name).is_virtual, "{name}");
    }
}

#[test]
fn a_port_and_its_ipoib_interface_are_one_nic() {
    let mut host = Host::new();
    host.rdma("rd0", Some(&host.card(1, 0, MELLANOX)), "InfiniBand");
    host.port("rd0", "gids/0", "fe80:0000:0000:0000:0102:0304:0506:0708");
    let link = host.link("ib0", Some("ipoib"));
    link.hardware_address = [&[0; 12][..], &[1, 2, 3, 4, 5, 6, 7, 8]].concat();
    link.addresses.push("10.50.0.1/16".parse().unwrap());
    let nics = host.machine().nics;
    let [nic] = &nics[..] else { panic!("{nics:?}") };
    assert_eq!(
        (&*nic.name, nic.interface.as_deref()),
        ("rd0:1", Some("ib0"))
    );
    assert_eq!((nic.fabric, nic.state), (Fabric::InfiniBand, PortState::Up));
    assert_eq!(nic.index, Some(1));
    assert_eq!(
        (nic.bandwidth, nic.addresses.len()),
        (Some(200 * GIGABIT), 1)
    );

    host.links[0].is_up = false;
    let nic = host.nic("ib0");
    assert_eq!((nic.state, nic.addresses.len()), (PortState::Up, 0));
}

#[test]
fn unreadable_gid_slots_are_skipped() {
    let mut host = Host::new();
    host.rdma("rd0", Some(&host.card(1, 0, MELLANOX)), "Ethernet");
    for slot in 0..8 {
        host.port("rd0", &format!("gids/{slot}/unreadable"), "");
    }
    host.port("rd0", "gids/8", "0000:0000:0000:0000:0000:0000:0000:0000");
    host.gid("rd0", 9, "fe80::1", "IB/RoCE v1", "net1");
    host.gid("rd0", 11, "::ffff:0a28:0002", "RoCE v2", "net1");
    host.gid("rd0", 12, "::ffff:0a29:0002", "RoCE v2", "eth0");
    host.link("eth0", Some("veth"))
        .addresses
        .push("10.244.0.2/24".parse().unwrap());
    host.link("net1", Some("macvlan"))
        .addresses
        .push("10.40.0.2/16".parse().unwrap());
    let nic = host.nic("rd0:1");
    assert_eq!(
        (nic.fabric, nic.interface.as_deref()),
        (Fabric::Roce, Some("net1"))
    );
    assert!(!nic.is_virtual);
    let gids = nic.rdma.unwrap().gids;
    let slots: Vec<_> = gids.iter().map(|gid| (gid.index, gid.kind)).collect();
    assert_eq!(
        slots,
        [(9, GidKind::V1), (11, GidKind::V2), (12, GidKind::V2)]
    );
}

#[test]
fn each_device_that_will_not_open_has_its_own_reason() {
    let host = Host::new();
    for number in 0..4 {
        let card = host.card(number + 1, 0, MELLANOX);
        host.rdma(&format!("rd{number}"), Some(&card), "InfiniBand");
    }
    let nodes = host.root.path().join("dev/infiniband");
    fs::remove_file(nodes.join("urd1")).unwrap();
    // Root may open any file, but not a folder.
    fs::remove_file(nodes.join("urd2")).unwrap();
    fs::create_dir(nodes.join("urd2")).unwrap();
    let reason = |name| host.nic(name).rdma.unwrap().unopenable;
    assert_eq!((reason("rd0:1"), reason("rd3:1")), (None, None));
    assert!(
        reason("rd1:1")
            .unwrap()
            .contains("/dev/infiniband/urd1 does not exist")
    );
    assert!(
        reason("rd2:1")
            .unwrap()
            .contains("/dev/infiniband/urd2 will not open")
    );
}

#[test]
fn port_state_is_read_afresh() {
    let host = Host::new();
    host.rdma("rd0", Some(&host.card(1, 0, MELLANOX)), "InfiniBand");
    for (text, state) in [
        ("1: DOWN", PortState::Down),
        ("2: INIT", PortState::Initializing),
        ("4: ACTIVE", PortState::Up),
    ] {
        host.port("rd0", "state", text);
        assert_eq!(host.nic("rd0:1").state, state);
    }
}

#[test]
fn fabrics_are_told_apart() {
    let mut host = Host::new();
    let cards = [
        ((0x1d0f, 0xefa1), "7: unspecified", "Unknown", Fabric::Efa),
        ((0x8086, 0x24f0), "1: CA", "InfiniBand", Fabric::OmniPath),
        ((0x1425, 0x6401), "4: RNIC", "Ethernet", Fabric::Iwarp),
        ((0x14e4, 0x1750), "1: CA", "Ethernet", Fabric::Roce),
        (
            (0x1137, 0x0043),
            "6: usNIC UDP",
            "Ethernet",
            Fabric::Ethernet,
        ),
        (MELLANOX, "1: CA", "Unknown", Fabric::Unknown),
    ];
    for (bus, (id, node_type, link_layer, fabric)) in (1..).zip(cards) {
        let name = format!("rd{bus}");
        host.rdma(&name, Some(&host.card(bus, 0, id)), link_layer);
        host.write(&format!("sys/class/infiniband/{name}/node_type"), node_type);
        assert_eq!(host.nic(&format!("{name}:1")).fabric, fabric);
    }
    host.interface("hsn0", &host.card(9, 0, (0x17db, 0x0501)), 200_000);
    host.write("sys/class/net/hsn0/device/cxi/cxi1/dev", "234:1");
    assert_eq!(host.nic("hsn0").cxi.as_deref(), Some("cxi1"));
    assert_eq!(host.nic("hsn0").fabric, Fabric::Slingshot);
}

#[test]
fn soft_roce_sits_where_its_parent_does() {
    let mut host = Host::new();
    host.interface("eth0", &host.card(1, 1, (0x8086, 0x10d3)), 1000);
    host.rdma("rxe0", None, "Ethernet");
    host.write("sys/class/infiniband/rxe0/parent", "eth0");
    let nic = host.nic("eth0");
    assert_eq!((&*nic.name, nic.bandwidth), ("rxe0:1", Some(GIGABIT)));
    assert_eq!(nic.location.cpus.to_string(), "16-31");
}

#[test]
fn a_cgroup_narrows_the_process_and_not_the_machine() {
    for (groups, file) in [
        ("0::/job/task", "job/cpuset.cpus.effective"),
        ("3:cpuset:/job\n0::/", "cpuset/job/cpuset.effective_cpus"),
        ("3:cpu,cpuset:/outside/view", "cpuset/cpuset.effective_cpus"),
    ] {
        let host = Host::new();
        host.write("proc/self/cgroup", groups);
        host.write(&format!("sys/fs/cgroup/{file}"), "20-23");
        host.write(
            "proc/thread-self/status",
            "Name:\tx\nCpus_allowed_list:\t21",
        );
        let machine = host.machine();
        let process = cpus::process(host.root.path(), &machine.cpus);
        assert_eq!(machine.cpus.to_string(), "0-31");
        assert_eq!(process.cpus.to_string(), "21");
        assert_eq!(process.allowed_cpus.to_string(), "20-23", "{groups}");
    }
}

#[test]
fn hwloc_is_needed_only_when_there_is_a_choice() {
    let mut host = Host::new();
    host.interface("eth0", &host.card(1, 0, MELLANOX), 1000);
    host.interface("eth1", &host.card(2, 1, MELLANOX), 1000)
        .is_up = false;
    host.link("veth0", Some("veth"));
    assert!(!locality_matters(&host.machine().nics));
    host.links[1].is_up = true;
    assert!(locality_matters(&host.machine().nics));
}

#[test]
fn only_the_same_shm_mount_shares_memory() {
    let host = Host::new();
    host.write("proc/sys/kernel/random/boot_id", "0b00-71d");
    host.write("proc/thread-self/ns/net", "");
    host.write("dev/shm/file", "");
    let identify = || {
        let mut machine = Machine::default();
        identity::fill(host.root.path(), &mut machine).unwrap();
        (machine.host_id, machine.memory_id)
    };
    let before = identify();
    assert_eq!(before, identify());
    let dev = host.root.path().join("dev");
    fs::rename(dev.join("shm"), dev.join("old")).unwrap();
    host.write("dev/shm/file", "");
    let after = identify();
    assert!(before.0 == after.0 && before.1 != after.1);
}
