//! Made-up machines as `lstopo` XML, each with quirks that real ones have.
//!
//! The files hold only what `mca-topo` reads. CPU `n` always shares its core with CPU `n + 64`.
//! A PCI address is a number: `0x1_2134` is `0001:21:03.4`.

use std::ops::Range;

/// Each machine's name, and what writes its XML.
pub const ALL: [(&str, Write); 9] = [
    ("two-socket-six-gpus", two_socket_six_gpus),
    ("nics-on-caches", nics_on_caches),
    ("most-ports-down", most_ports_down),
    ("one-socket-bare", one_socket_bare),
    ("flat-pci-no-cores", flat_pci_no_cores),
    ("sixty-four-nics", sixty_four_nics),
    ("paravirtual-nic", paravirtual_nic),
    ("two-fabrics-format-1", two_fabrics_format_1),
    ("virtual-functions-format-3", virtual_functions_format_3),
];

/// A small machine as NCCL dumps it, which is not `lstopo`'s format.
pub const NCCL: &str = r#"<!-- A dump. --><system version="1">
<cpu numaid="1" affinity="000000f0,00000000">
  <pci busid="0000:10:00.0" class="0x060400">
    <pci busid="0000:11:00.0" class="0x030200" vendor="0x10de" device="0x2330"><gpu dev="0"/></pci>
    <pci busid="0000:12:00.0" class="0x020000" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="mlx5_0" port="1" speed="200000"/></nic>
    </pci>
  </pci>
  <nic><net name="eth0" port="0" speed="10000"/></nic>
</cpu></system>"#;

type Write = fn() -> String;

/// The machine of this name in [`ALL`], in a file that lasts as long as the result.
pub fn file(name: &str) -> tempfile::TempPath {
    let (_, xml) = ALL.iter().find(|own| own.0 == name).expect("it is listed");
    let file = tempfile::NamedTempFile::with_suffix(".xml").expect("a file can be made");
    std::fs::write(&file, xml()).expect("the file can be written");
    file.into_temp_path()
}

/// Packages and NUMA nodes are numbered 0 and 4, and only PCI domains tell their devices apart.
fn two_socket_six_gpus() -> String {
    let half = |half: u32, more: &str| {
        let (domain, cpus) = (half << 16, half * 8..half * 8 + 8);
        let ports = each(0..2, |n| infiniband(domain + 0x1100 + n, half * 2 + n, UP));
        let gpus = [0x2300, 0x2400, 0x2500].map(|at| nvidia(domain + at));
        let devices = slot(domain + 0x1000, &ports) + &switch(domain + 0x2000, &gpus);
        socket(half * 4, cpus, &(devices + more))
    };
    let ethernet = slot(0x3000, &each(0..2, |n| gigabit(0x3100 + n, n)));
    let others = ethernet + &slot(0x4000, &bmc(0x4100));
    topology(2, 0..16, &(half(0, &others) + &half(1, "")))
}

/// Slingshot has Ethernet's class. Each card is on the second of its node's two caches, and named out of order.
fn nics_on_caches() -> String {
    let nodes = each(0..4, |n| {
        let (cpu, at) = (n * 4, (n + 1) << 12);
        let name = format!("hsn{}", [1, 3, 0, 2][n as usize]);
        let card = pci(at + 0x500, SLINGSHOT, 32.0, &interface(&name, 6, n));
        let first = slot(at, &amd(at + 0x100));
        let second = slot(at + 0x400, &card) + &slot(at + 0x800, &amd(at + 0x900));
        let mut inside = place("NUMANode", n, cpu..cpu + 4, "");
        for (cpu, devices) in [(cpu, first), (cpu + 2, second)] {
            let below = cores(cpu..cpu + 2) + &devices;
            inside += &place("L3Cache", cpu / 2, cpu..cpu + 2, &below);
        }
        if n == 0 {
            inside += &slot(0x5000, &gigabit(0x5100, 0));
        }
        place("Group", n, cpu..cpu + 4, &inside)
    });
    topology(2, 0..16, &place("Package", 0, 0..16, &nodes))
}

/// Only the last two of six nodes have a live RDMA port. The first has slow Ethernet and a BMC's graphics.
fn most_ports_down() -> String {
    let pair = |at, n, state| switch(at, &[infiniband(at + 0x300, n, state), nvidia(at + 0x400)]);
    let roce = each(0..2, |n| {
        let port = verbs(&format!("mlx5_{}", n + 4), DOWN, 0, GID);
        let devices = interface(&format!("ens{n}"), 6, n) + &port;
        pci(0x6100 + n, MELLANOX_ETHERNET, 8.0, &devices)
    });
    let devices = [
        slot(0x5000, &gigabit(0x5100, 0)) + &slot(0x7000, &bmc(0x7100)),
        pair(0x1000, 0, DOWN),
        pair(0x2000, 1, DOWN) + &slot(0x6000, &roce),
        String::new(),
        pair(0x3000, 2, UP),
        pair(0x4000, 3, UP),
    ];
    let packages = each(0..2, |p| {
        let nodes = each(p * 3..p * 3 + 3, |n| {
            node("Group", n, n * 4..n * 4 + 4, &devices[n as usize])
        });
        place("Package", p, p * 12..p * 12 + 12, &nodes)
    });
    topology(2, 0..24, &packages)
}

/// Package 0 has GPUs but no NIC. The fabric's interface has a name that does not say InfiniBand.
fn one_socket_bare() -> String {
    let gpu = |at| switch(at, &[amd(at + 0x300)]);
    let port = interface("fast0", 20, 0) + &verbs("mlx5_0", UP, 7, GID);
    let shared = [amd(0x4300), pci(0x4400, MELLANOX_INFINIBAND, 32.0, &port)];
    let ethernet = slot(0x5000, &each(0..2, |n| gigabit(0x5100 + n, n)));
    let first = socket(0, 0..6, &(gpu(0x1000) + &gpu(0x2000)));
    let devices = gpu(0x3000) + &switch(0x4000, &shared) + &ethernet;
    topology(2, 0..12, &(first + &socket(1, 6..12, &devices)))
}

/// A guest that lists no cores, PCI bridges or NIC speeds. A host bridge has two GPUs, an EFA and an ENA.
fn flat_pci_no_cores() -> String {
    let packages = each(0..2, |p| {
        let cpus = p * 8..p * 8 + 8;
        let bridges = each(p * 2..p * 2 + 2, |n| {
            let at = (n + 1) << 12;
            let nics = ena(at + 0x10, n, 0.0) + &efa(at + 0x20, n, 0.0);
            host_bridge(at, &(nics + &nvidia(at + 0x30) + &nvidia(at + 0x40)))
        });
        let memory = place("NUMANode", p, cpus.clone(), "");
        place("Package", p, cpus, &(memory + &bridges))
    });
    topology(2, 0..16, &packages)
}

/// Switch `s` of eight has the buses from `0x10 * (s + 1)`, with a GPU, `efa{4s}` to `efa{4s + 3}` and four ENAs.
fn sixty_four_nics() -> String {
    let packages = each(0..2, |p| {
        let switches = each(p * 4..p * 4 + 4, |s| {
            let at = (s + 1) << 12;
            let mut devices = vec![nvidia(at + 0x300)];
            for n in 0..4 {
                devices.push(efa(at + 0x400 + (n << 8), s * 4 + n, 16.0));
                devices.push(ena(at + 0x800 + (n << 8), s * 4 + n, 16.0));
            }
            switch(at, &devices)
        });
        socket(p, p * 16..p * 16 + 16, &switches)
    });
    topology(2, 0..32, &packages)
}

/// `eth0` is not on PCI. Its slave function has an RDMA device, which is not the fabric. All are on one node of four.
fn paravirtual_nic() -> String {
    let fabric = interface("ib0", 20, 0) + &verbs("mlx5_1", UP, 9, GID);
    let slave = interface("eth1", 6, 1) + &verbs("mlx5_0", UP, 0, "");
    let devices = host_bridge(0x1_0000, &pci(0x1_0020, MELLANOX_ETHERNET, 0.0, &slave))
        + &host_bridge(0x2_0000, &pci(0x2_0020, MELLANOX_INFINIBAND, 0.0, &fabric))
        + &interface("eth0", 6, 1);
    let packages = each(0..2, |p| {
        let nodes = each(p * 2..p * 2 + 2, |n| {
            let own = if n == 0 { &devices } else { "" };
            node("Group", n, n * 4..n * 4 + 4, own)
        });
        place("Package", p, p * 8..p * 8 + 8, &nodes)
    });
    topology(2, 0..16, &packages)
}

/// Format 1 puts a NUMA node above its package. Beside Omni-Path is iWARP, with a LID of 1 and no GID.
fn two_fabrics_format_1() -> String {
    let iwarp = each(0..2, |n| {
        let port = verbs(&format!("irdma{n}"), [UP, DOWN][n as usize], 1, "");
        let devices = interface(&format!("eth{n}"), 6, n) + &port;
        pci(0x3100 + n, INTEL_ETHERNET, 0.0, &devices)
    });
    let nodes = each(0..2, |n| {
        let (cpus, at) = (n * 6..n * 6 + 6, (n + 1) << 12);
        let port = verbs(&format!("hfi1_{n}"), UP, n + 2, GID);
        let devices = interface(&format!("ib{n}"), 20, n) + &port;
        let mut inside = place("Package", n, cpus.clone(), &cores(cpus.clone()));
        inside += &slot(at, &pci(at + 0x100, OMNI_PATH, 0.0, &devices));
        if n == 0 {
            inside += &slot(0x3000, &iwarp);
        }
        place("NUMANode", n, cpus, &inside)
    });
    topology(1, 0..12, &nodes)
}

/// A usNIC card on each package: Ethernet with a verbs device, and virtual functions that have no devices.
fn virtual_functions_format_3() -> String {
    let packages = each(0..2, |n| {
        let at = (n + 1) << 12;
        let port = verbs(&format!("usnic_{n}"), UP, 0, GID);
        let devices = interface(&format!("eth{n}"), 6, n) + &port;
        let functions = each(1..5, |f| pci(at + 0x100 + f, USNIC_VIRTUAL, 0.0, ""));
        let card = pci(at + 0x100, USNIC, 0.0, &devices) + &functions;
        socket(n, n * 4..n * 4 + 4, &slot(at, &card))
    });
    // Format 3 turned a device's type into flags.
    topology(3, 0..8, &packages)
        .replace("osdev_type='2'", "osdev_type='16'")
        .replace("osdev_type='3'", "osdev_type='48'")
}

// A PCI function's class, vendor and device.
const INTEL_ETHERNET: &str = "0200 [8086:1592]";
const MELLANOX_ETHERNET: &str = "0200 [15b3:1017]";
const MELLANOX_INFINIBAND: &str = "0207 [15b3:1017]";
const OMNI_PATH: &str = "0208 [8086:24f0]";
const SLINGSHOT: &str = "0200 [17db:0501]";
const USNIC: &str = "0200 [1137:0043]";
const USNIC_VIRTUAL: &str = "0200 [1137:00cf]";

// Port states, as verbs numbers them.
const DOWN: u32 = 1;
const UP: u32 = 4;

const GID: &str = "<info name='Port1GID0' value='fe80:0000:0000:0000:0000:0000:0000:0001'/>";

fn nvidia(at: u32) -> String {
    pci(at, "0302 [10de:20b5]", 32.0, "")
}

fn amd(at: u32) -> String {
    pci(at, "0380 [1002:740f]", 32.0, "")
}

fn bmc(at: u32) -> String {
    pci(at, "0300 [1a03:2000]", 0.0, "")
}

fn gigabit(at: u32, n: u32) -> String {
    let device = interface(&format!("eno{n}"), 6, 0x80 + n);
    pci(at, INTEL_ETHERNET, 0.25, &device)
}

fn infiniband(at: u32, n: u32, state: u32) -> String {
    let lid = if state == UP { n + 2 } else { 0xffff };
    let port = verbs(&format!("mlx5_{n}"), state, lid, GID);
    let devices = interface(&format!("ib{n}"), 20, n) + &port;
    pci(at, MELLANOX_INFINIBAND, 32.0, &devices)
}

fn efa(at: u32, n: u32, speed: f32) -> String {
    let device = object("OSDev", &format!("name='efa{n}' osdev_type='3'"), "");
    pci(at, "0200 [1d0f:efa1]", speed, &device)
}

fn ena(at: u32, n: u32, speed: f32) -> String {
    let device = object("OSDev", &format!("name='eth{n}' osdev_type='2'"), "");
    pci(at, "0200 [1d0f:ec20]", speed, &device)
}

/// Its hardware address is `byte` repeated: 6 times for Ethernet, and 20 for IPoIB.
fn interface(name: &str, length: usize, byte: u32) -> String {
    let address = vec![format!("{byte:02x}"); length].join(":");
    let info = format!("<info name='Address' value='{address}'/>");
    object("OSDev", &format!("name='{name}' osdev_type='2'"), &info)
}

fn verbs(name: &str, state: u32, lid: u32, gids: &str) -> String {
    let info = format!(
        "<info name='Port1State' value='{state}'/><info name='Port1LID' value='{lid:#x}'/>{gids}"
    );
    object("OSDev", &format!("name='{name}' osdev_type='3'"), &info)
}

/// `speed` is in gigabytes per second, and 0 if unknown.
fn pci(at: u32, id: &str, speed: f32, devices: &str) -> String {
    let attributes = format!("{} pci_type='{id}' pci_link_speed='{speed}'", bus_id(at));
    object("PCIDev", &attributes, devices)
}

fn bus_id(at: u32) -> String {
    let (domain, bus, device, function) = (at >> 16, at >> 8 & 0xff, at >> 4 & 0xf, at & 0xf);
    format!("pci_busid='{domain:04x}:{bus:02x}:{device:02x}.{function}'")
}

fn host_bridge(at: u32, inside: &str) -> String {
    let (domain, bus) = (at >> 16, at >> 8 & 0xff);
    let buses = format!("bridge_pci='{domain:04x}:[{bus:02x}-{:02x}]'", bus + 1);
    object("Bridge", &buses, inside)
}

/// A host bridge with one root port.
fn slot(at: u32, inside: &str) -> String {
    host_bridge(at, &object("Bridge", &bus_id(at), inside))
}

/// A PCI switch in a slot, with a port for each device. It takes three buses.
fn switch(at: u32, devices: &[String]) -> String {
    let ports = each(0..devices.len() as u32, |n| {
        let port = bus_id(at + 0x200 + (n << 4));
        object("Bridge", &port, &devices[n as usize])
    });
    slot(at, &object("Bridge", &bus_id(at + 0x100), &ports))
}

fn topology(format: u32, cpus: Range<u32>, inside: &str) -> String {
    let version = match format {
        1 => String::new(),
        _ => format!(" version='{format}.0'"),
    };
    let machine = place("Machine", 0, cpus, inside);
    format!("<?xml version='1.0'?>\n<topology{version}>\n{machine}</topology>\n")
}

/// A package that is one NUMA node.
fn socket(index: u32, cpus: Range<u32>, devices: &str) -> String {
    node("Package", index, cpus, devices)
}

/// An object with a NUMA node and cores of its own.
fn node(kind: &str, index: u32, cpus: Range<u32>, devices: &str) -> String {
    let inside = place("NUMANode", index, cpus.clone(), "") + &cores(cpus.clone()) + devices;
    place(kind, index, cpus, &inside)
}

fn cores(cpus: Range<u32>) -> String {
    each(cpus, |cpu| place("Core", cpu, cpu..cpu + 1, ""))
}

fn place(kind: &str, index: u32, cpus: Range<u32>, inside: &str) -> String {
    let word: u32 = cpus.map(|cpu| 1 << cpu).sum();
    // hwloc leaves out a word that is zero.
    let attributes = format!("os_index='{index}' cpuset='{word:#010x},,{word:#010x}'");
    object(kind, &attributes, inside)
}

fn object(kind: &str, attributes: &str, inside: &str) -> String {
    format!("<object type='{kind}' {attributes}>{inside}</object>\n")
}

fn each(numbers: Range<u32>, write: impl Fn(u32) -> String) -> String {
    numbers.map(write).collect()
}
