//! The sysfs reader against hwloc, which `HWLOC_FSROOT` points at the same made-up tree.

use std::process::Command;

use mca_core::CpuSet;

use super::*;

const NVIDIA: u32 = 0x10de_2330;
const CONNECTX: u32 = 0x15b3_1021;
const SWITCH: u32 = 0x1000_c030;
const ROOT_PORT: u32 = 0x8086_352a;

fn mask(cpus: &CpuSet) -> String {
    let bits: u64 = cpus.iter().map(|cpu| 1 << cpu).sum();
    format!("{:08x},{:08x}", bits >> 32, bits as u32)
}

impl Host {
    /// Two packages of 16 cores with two threads each. `node_of` gives each core's NUMA node, of `nodes`.
    fn with_cores(nodes: u32, node_of: fn(u32) -> u32) -> Self {
        let host = Self::empty();
        let those = |test: &dyn Fn(u32) -> bool| (0..64).filter(|cpu| test(cpu % 32)).collect();
        let package_of = |core| node_of(core) * 2 / nodes;
        let system = "sys/devices/system";
        host.write(&format!("{system}/cpu/online"), "0-63");
        host.write("proc/cpuinfo", "");
        for cpu in 0..64 {
            let (core, folder) = (cpu % 32, format!("{system}/cpu/cpu{cpu}/topology"));
            let package = those(&|other| package_of(other) == package_of(core));
            host.cpus(&folder, "core_siblings", "core_siblings_list", &package);
            host.cpus(
                &folder,
                "thread_siblings",
                "thread_siblings_list",
                &those(&|other| other == core),
            );
            host.write(&format!("{folder}/physical_package_id"), package_of(core));
            host.write(&format!("{folder}/core_id"), core);
        }
        // The last node is only memory.
        host.write(&format!("{system}/node/online"), format!("0-{nodes}"));
        for node in 0..=nodes {
            let folder = format!("{system}/node/node{node}");
            host.cpus(
                &folder,
                "cpumap",
                "cpulist",
                &those(&|core| node_of(core) == node),
            );
            host.write(
                &format!("{folder}/meminfo"),
                format!("Node {node} MemTotal: 1048576 kB"),
            );
        }
        host
    }

    fn cpus(&self, folder: &str, as_mask: &str, as_list: &str, cpus: &CpuSet) {
        self.write(&format!("{folder}/{as_mask}"), mask(cpus));
        self.write(&format!("{folder}/{as_list}"), cpus);
    }

    /// A function at `place`, as `1a:00.0`. A bridge has the range of `buses` behind it. Gives its folder.
    fn function(
        &self,
        parent: &str,
        place: &str,
        node: i32,
        class: u16,
        id: u32,
        buses: Option<[u8; 2]>,
    ) -> String {
        let folder = format!("{parent}/0000:{place}");
        let cpus = sysfs::value(
            self.root
                .path()
                .join(format!("sys/devices/system/node/node{node}/cpulist")),
        );
        self.cpus(
            &folder,
            "local_cpus",
            "local_cpulist",
            &cpus.unwrap_or((0..64).collect()),
        );
        for (file, text) in [
            ("class", format!("{class:#06x}00")),
            ("vendor", format!("{:#06x}", id >> 16)),
            ("device", format!("{:#06x}", id as u16)),
            ("numa_node", node.to_string()),
            ("current_link_speed", "32.0 GT/s PCIe".into()),
            ("current_link_width", "16".into()),
        ] {
            self.write(&format!("{folder}/{file}"), text);
        }
        let mut config = [0; 64];
        if let Some([first, last]) = buses {
            config[0x0e] = 1;
            let own = u8::from_str_radix(&place[..2], 16).unwrap();
            config[0x18..0x1b].copy_from_slice(&[own, first, last]);
        }
        fs::write(self.root.path().join(&folder).join("config"), config).unwrap();
        self.symlink(&format!("sys/bus/pci/devices/0000:{place}"), &folder);
        folder
    }

    /// A GPU, a NIC and a card of no known class behind one switch, on the buses from `bus` up.
    fn switch(&mut self, bus: u8, node: i32) {
        let bridge = |parent: &str, on: u8, slot: u8, id, behind: [u8; 2]| {
            let place = format!("{:02x}:{slot:02x}.0", bus + on);
            self.function(
                parent,
                &place,
                node,
                0x0604,
                id,
                Some(behind.map(|n| bus + n)),
            )
        };
        let root = format!("sys/devices/pci0000:{bus:02x}");
        self.function(
            &root,
            &format!("{bus:02x}:00.0"),
            node,
            0x0880,
            0x8086_09a2,
            None,
        );
        let upstream = bridge(
            &bridge(&root, 0, 1, ROOT_PORT, [1, 5]),
            1,
            0,
            SWITCH,
            [2, 5],
        );
        let cards = [
            (3, 0x0302, NVIDIA),
            (4, 0x0200, CONNECTX),
            (5, 0xff00, 0x1234_5678),
        ];
        let [_, nic, _] = cards.map(|(n, class, id)| {
            let port = bridge(&upstream, 2, n, SWITCH, [n, n]);
            self.function(
                &port,
                &format!("{:02x}:00.0", bus + n),
                node,
                class,
                id,
                None,
            )
        });
        self.interface(&format!("eth{bus}"), &nic, 400_000);
    }

    /// The machine, on which the two readers must agree. Hwloc runs in a process of its own.
    fn agreed(&self) -> Machine {
        let root = self.root.path();
        let mut process = Command::new(std::env::current_exe().unwrap());
        process.args(["--exact", "live::tests::readers::this_host", "--nocapture"]);
        let output = process.env("HWLOC_FSROOT", root).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let theirs = fs::read_to_string(root.join("hwloc.json")).unwrap();
        let machine = self.machine();
        let mut ours = assemble(root, sysfs_outline(root), Vec::new());
        assert_eq!(ours, serde_json::from_str(&theirs).unwrap());
        // A NIC's own place is the one that hwloc gives its function.
        for nic in &machine.nics {
            assert_eq!(
                nic.location,
                ours.pci_device(nic.location.pci.unwrap()).unwrap().location
            );
        }
        ours.nics.clone_from(&machine.nics);
        assert_eq!(ours, machine);
        machine
    }
}

#[test]
fn this_host() {
    let theirs = hwloc::read().unwrap();
    if let Some(root) = std::env::var_os("HWLOC_FSROOT") {
        let machine = serde_json::to_string(&assemble(root.as_ref(), theirs, Vec::new()));
        return fs::write(Path::new(&root).join("hwloc.json"), machine.unwrap()).unwrap();
    }
    let root = Path::new("/");
    let nics = nics(root, &netlink::links().unwrap());
    let ours = assemble(root, sysfs_outline(root), nics.clone());
    assert_eq!(ours, assemble(root, theirs, nics));
    assert!(!ours.cores.is_empty());
}

#[test]
fn sub_numa_clusters() {
    for node_of in [|core| core / 4, |core| core % 2 * 4 + core / 2 % 4] {
        let mut host = Host::with_cores(8, node_of);
        host.switch(0x10, 1);
        host.switch(0x90, 6);
        let machine = host.agreed();
        let counts = [
            machine.packages.len(),
            machine.numa_nodes.len(),
            machine.cores.len(),
        ];
        assert_eq!(counts, [2, 8, 32]);
        assert_eq!(machine.gpus[1].location.cpus, machine.numa_nodes[6].cpus);
        assert!(
            machine.cores[..16]
                .iter()
                .all(|core| core.is_subset(&machine.packages[0].cpus))
        );
    }
}

#[test]
fn a_restricted_cpuset() {
    let mut host = Host::with_cores(2, |core| core / 16);
    host.switch(0x10, 0);
    host.switch(0x90, 1);
    host.write("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0");
    host.write("proc/self/cgroup", "0::/job");
    host.write("proc/self/cpuset", "/job");
    host.write("sys/fs/cgroup/cgroup.controllers", "cpuset");
    host.write("sys/fs/cgroup/job/cpuset.cpus.effective", "20-23");
    host.write("sys/fs/cgroup/job/cpuset.mems.effective", "1");
    let machine = host.agreed();
    assert_eq!((machine.cpus.len(), machine.numa_nodes.len()), (64, 2));
    assert_eq!(machine.gpus[0].location.cpus.to_string(), "0-15,32-47");
    let process = cpus::process(host.root.path(), &machine.cpus);
    assert_eq!(process.allowed_cpus.to_string(), "20-23");
}

#[test]
fn gpus_behind_pci_switches() {
    let mut host = Host::with_cores(2, |core| core / 16);
    for (bus, node) in [(0x10, 0), (0x30, 0), (0x90, 1), (0xb0, -1)] {
        host.switch(bus, node);
    }
    host.write(
        "proc/driver/nvidia/gpus/0000:13:00.0/information",
        "Model: \t\t NVIDIA H100\nIRQ: 7",
    );
    let machine = host.agreed();
    let names: Vec<_> = machine.gpus.iter().map(|gpu| &*gpu.name).collect();
    assert_eq!(
        names,
        ["NVIDIA H100", "NVIDIA 2330", "NVIDIA 2330", "NVIDIA 2330"]
    );
    let above = ["pci0000:90", "0000:90:01.0", "0000:91:00.0", "0000:92:03.0"];
    assert_eq!(machine.gpus[2].location.bridges, above);
    assert!(
        machine.gpus[3].location.cpus.is_empty(),
        "node -1 is unknown"
    );
    let vendors = machine.pci_devices.iter().map(|device| device.vendor);
    assert_eq!(Vec::from_iter(vendors), [0x10de, 0x15b3, 0x1234].repeat(4));
}

#[test]
fn an_accelerator_of_no_display_class() {
    let mut host = Host::with_cores(2, |core| core / 16);
    host.switch(0x10, 0);
    host.function(
        "sys/devices/pci0000:90",
        "90:1b.0",
        1,
        0x0880,
        0x1d0f_7164,
        None,
    );
    let names = host.agreed().gpus.into_iter().map(|gpu| gpu.name);
    assert_eq!(Vec::from_iter(names), ["NVIDIA 2330", "AWS Neuron 7164"]);
}
