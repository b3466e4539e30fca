//! Ports that are not what they seem, and places that sysfs does not show.

use std::process::Command;

use super::*;

const GPU: (u16, u16) = (0x10de, 0x2901);

impl Host {
    fn gpu(&self, bus: u8, node: i32) {
        self.write(&format!("{}/class", self.card(bus, node, GPU)), "0x030200");
    }

    /// An InfiniBand card of four functions, whose devices are `name` and a number.
    fn fourfold(&self, bus: u8, name: &str, lanes: u8) {
        let first = self.card(bus, 0, MELLANOX);
        self.write(&format!("{first}/current_link_width"), lanes);
        for function in 0..4 {
            let folder = format!("{}{function}", first.strip_suffix('0').unwrap());
            self.write(&format!("{folder}/current_link_speed"), "16.0 GT/s PCIe");
            self.write(&format!("{folder}/current_link_width"), lanes);
            self.rdma(&format!("{name}{function}"), Some(&folder), "InfiniBand");
        }
    }

    fn management(&self) -> String {
        let marked = self
            .machine()
            .nics
            .into_iter()
            .filter(|nic| nic.is_management);
        marked.map(|nic| nic.name).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn the_card_that_manages_nvswitches_is_told_in_three_ways() {
    let signs: [&dyn Fn(&Host); 3] = [
        &|host| {
            host.write(
                "sys/class/infiniband/sw1/device/vpd",
                "\u{82}VA:SMDL=SW_MNG:",
            )
        },
        &|host| host.write("sys/class/infiniband/sw0/board_id", "MT_0000001121"),
        &|host| host.gpu(9, 0),
    ];
    for sign in signs {
        let host = Host::new();
        host.fourfold(1, "sw", 2);
        host.fourfold(2, "data", 16);
        assert_eq!(host.management(), "");
        sign(&host);
        assert_eq!(host.management(), "sw0:1 sw1:1 sw2:1 sw3:1");
    }
}

#[test]
fn a_bmcs_usb_nic_is_told_from_an_adapter() {
    let mut host = Host::new();
    let controller = host.card(1, 0, (0x8086, 0x1bcd));
    for (name, vendor, product) in [
        ("drac", "413c", "a102"),
        ("gadget", "1d6b", "0104"),
        ("dongle", "0bda", "8153"),
    ] {
        let usb = format!("{controller}/usb1/{name}");
        host.write(&format!("{usb}/idVendor"), vendor);
        host.write(&format!("{usb}/idProduct"), product);
        host.write(&format!("{usb}/1.0/uevent"), "");
        host.interface(name, &format!("{usb}/1.0"), 425);
    }
    assert_eq!(host.management(), "drac");
    host.write("sys/class/ipmi/ipmi0/dev", "");
    assert_eq!(host.management(), "drac gadget");
}

#[test]
fn a_radio_is_known_and_so_is_what_runs_only_on_one() {
    let mut host = Host::new();
    host.interface("air0", &host.card(1, 0, MELLANOX), -1);
    host.write("sys/class/net/air0/uevent", "DEVTYPE=wlan\nINTERFACE=air0");
    host.interface("air1", &host.card(2, 0, MELLANOX), -1)
        .master = Some(4);
    host.write("sys/class/net/air1/phy80211/name", "phy0");
    host.interface("wire0", &host.card(3, 0, MELLANOX), 1000)
        .master = Some(4);
    host.link("bond0", Some("bond"));
    host.link("guest0", Some("ipvlan")).lower = Some(1);
    let radios = host
        .machine()
        .nics
        .into_iter()
        .filter(|nic| nic.is_wireless);
    assert_eq!(
        Vec::from_iter(radios.map(|nic| nic.name)),
        ["air0", "air1", "guest0"]
    );
}

#[test]
fn a_paravirtual_nic_stands_for_its_slave_function() {
    let mut host = Host::new();
    host.write("sys/devices/vmbus/f8615163/uevent", "");
    host.interface("eth0", "sys/devices/vmbus/f8615163", 10_000)
        .addresses = vec!["10.0.0.4/24".parse().unwrap()];
    let function = host.card(1, 1, MELLANOX);
    host.interface("enP1s1", &function, 50_000).master = Some(1);
    host.rdma("mlx5_an0", Some(&function), "Ethernet");
    host.gid("mlx5_an0", 3, "::ffff:0a00:0004", "RoCE v2", "eth0");
    let nics = host.machine().nics;
    let [nic] = &nics[..] else { panic!("{nics:?}") };
    assert_eq!((&*nic.name, nic.fabric), ("eth0", Fabric::Ethernet));
    assert_eq!(
        (nic.bandwidth, nic.addresses.len()),
        (Some(50 * GIGABIT), 1)
    );
    assert_eq!(nic.location.cpus.to_string(), "16-31");
}

#[test]
fn an_rdma_port_has_its_interfaces_names_mtu_and_top_speed() {
    let mut host = Host::new();
    let card = host.card(1, 0, MELLANOX);
    host.rdma("rd0", Some(&card), "Ethernet");
    let link = host.interface("eth0", &card, -1);
    (link.aliases, link.mtu) = (vec!["enp1s0".into()], Some(9000));
    (link.is_up, link.top_speed) = (false, Some(400 * GIGABIT));
    let nic = host.nic("rd0:1");
    assert_eq!(nic.aliases, ["enp1s0"]);
    assert_eq!((nic.mtu, nic.bandwidth), (Some(9000), Some(400 * GIGABIT)));
}

#[test]
fn nccls_file_pairs_what_a_guest_sees_apart() {
    let host = Host::new();
    host.gpu(1, -1);
    for bus in [2, 3] {
        host.rdma(
            &format!("rd{bus}"),
            Some(&host.card(bus, -1, MELLANOX)),
            "InfiniBand",
        );
    }
    host.write(
        "topo.xml",
        r#"<system version="1"><cpu numaid="1" affinity="0000ffff"><pci busid="ffff:ff:01.0" class="0x060400">
           <pci busid="0000:01:00.0" class="0x030200"/><pci busid="0000:03:00.0" class="0x020700"/>
           <pci busid="0000:77:00.0" class="0x020700"/></pci></cpu></system>"#,
    );
    let root = host.root.path();
    let laid = |file: Option<&str>| {
        let mut machine = host.machine();
        let variable =
            |name: &str| Some(root.join(file.filter(|_| name == "NCCL_TOPO_FILE")?).into());
        overlay::apply(root, variable, &mut machine).map(|()| machine)
    };
    assert_eq!(laid(None).unwrap(), host.machine());
    let machine = laid(Some("topo.xml")).unwrap();
    let [unlisted, paired] = &machine.nics[..] else {
        panic!("{machine:?}")
    };
    assert_eq!(*unlisted, host.nic("rd2:1"));
    assert_eq!(paired.location.bridges, machine.gpus[0].location.bridges);
    assert_eq!(
        paired.location.cpus.to_string(),
        "16-31",
        "the node counts, not the mask"
    );

    host.write(
        "etc/nccl.conf",
        format!(
            "NCCL_DEBUG=WARN\nNCCL_TOPO_FILE={}/topo.xml",
            root.display()
        ),
    );
    assert_eq!(laid(None).unwrap(), machine);
    let warning = laid(Some("absent.xml")).unwrap_err();
    assert!(
        warning.contains("NCCL_TOPO_FILE is ignored") && warning.contains("absent.xml"),
        "{warning}"
    );
}

/// A stand-in for libmlx5, in which only the second of two devices has Data Direct.
const LIBMLX5: &str = r#"#include <stdio.h>
    static char *devices[] = {"rd1", "rd2", 0};
    char **ibv_get_device_list(int *count) { *count = 2; return devices; }
    void ibv_free_device_list(char **list) {}
    char *ibv_get_device_name(char *device) { return device; }
    char *ibv_open_device(char *device) { return device; }
    int ibv_close_device(char *context) { return 0; }
    _Bool mlx5dv_is_supported(char *device) { return 1; }
    int mlx5dv_get_data_direct_sysfs_path(char *context, char *path, size_t size) {
        snprintf(path, size, "/devices/pci0000:00/0000:00:05.0/0000:05:00.0");
        return context == devices[1] ? 0 : 19;
    }"#;

#[test]
fn a_nic_with_data_direct_is_beside_its_second_function() {
    let Some(cc) = mca_testkit::program("cc") else {
        return;
    };
    let host = Host::new();
    for bus in [1, 2] {
        host.rdma(
            &format!("rd{bus}"),
            Some(&host.card(bus, 0, MELLANOX)),
            "InfiniBand",
        );
    }
    host.card(5, 0, (0x15b3, 0x2100));
    host.write("mlx5.c", LIBMLX5);
    let [source, library] = ["mlx5.c", "mlx5.so"].map(|name| host.root.path().join(name));
    let mut machine = host.machine();
    data_direct::apply(library.as_ref(), &mut machine);
    assert_eq!(machine, host.machine(), "with no library");

    let built = Command::new(cc)
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .status();
    assert!(built.unwrap().success());
    data_direct::apply(library.as_ref(), &mut machine);
    assert_eq!(machine.nics[0], host.nic("rd1:1"));
    assert_eq!(
        machine.nics[1].location.bridges,
        ["pci0000:00", "0000:00:05.0"]
    );
    assert_eq!(machine.nics[1].location.pci, host.nic("rd2:1").location.pci);
}
