//! What XML tells of each kind of card.

use mca_core::machine::{Fabric, Machine, Nic};
use mca_topo::Snapshot;

fn card(function: &str, kind: &str, devices: &str) -> String {
    format!(
        r#"<object type="PCIDev" pci_busid="0000:{function}" pci_type="{kind}" pci_link_speed="3.938">{devices}</object>"#
    )
}

fn interface(name: &str) -> String {
    format!(r#"<object type="OSDev" name="{name}" osdev_type="2"/>"#)
}

fn lstopo(cards: &[String]) -> Machine {
    let text = format!(
        r#"<topology version="2.0"><object type="Machine" cpuset="0x3">{}</object></topology>"#,
        cards.concat()
    );
    Snapshot::parse(&text).unwrap().machine
}

fn names(machine: &Machine, wanted: fn(&Nic) -> bool) -> Vec<&str> {
    machine
        .nics
        .iter()
        .filter(|nic| wanted(nic))
        .map(|nic| &*nic.name)
        .collect()
}

#[test]
fn a_slingshot_card_is_one_nic() {
    let kind = "0200 [17db:0501]";
    let machine = lstopo(&[
        card("01:00.0", kind, &(interface("cxi1") + &interface("hsn0"))),
        card("02:00.0", kind, &interface("cxi0")),
    ]);
    assert_eq!(
        names(&machine, |nic| nic.fabric == Fabric::Slingshot),
        ["hsn0", "cxi0"]
    );
    assert_eq!(names(&machine, |nic| nic.interface.is_some()), ["hsn0"]);
}

#[test]
fn radios_ipoib_and_a_bmc_are_told_from_ethernet() {
    let machine = lstopo(&[
        card("01:00.0", "0200 [8086:0001]", &interface("enp1s0")),
        card("02:00.0", "0280 [8086:0001]", &interface("air0")),
        card("03:00.0", "0d80 [1234:0001]", &interface("wlp3s0")),
        card("04:00.0", "0280 [15b3:1003]", &interface("eth4")),
        card("05:00.0", "0c06 [15b3:673c]", &interface("ib0")),
        card("06:00.0", "0c03 [8086:0001]", &interface("usb0")),
        card("07:00.0", "0300 [1a03:2000]", ""),
    ]);
    assert_eq!(names(&machine, |nic| nic.is_wireless), ["air0", "wlp3s0"]);
    assert_eq!(
        names(&machine, |nic| nic.fabric == Fabric::InfiniBand
            && nic.rdma.is_none()),
        ["ib0"]
    );
    assert_eq!(names(&machine, |nic| nic.is_management), ["usb0"]);
}

#[test]
fn a_card_with_no_interface_counts_only_if_the_file_lists_none() {
    let bare = card("01:00.0", "0200 [1af4:1000]", "");
    let named = card("02:00.0", "0200 [8086:0001]", &interface("eth0"));
    assert_eq!(
        names(&lstopo(std::slice::from_ref(&bare)), |nic| nic
            .interface
            .is_some()),
        ["0000:01:00.0"]
    );
    assert_eq!(names(&lstopo(&[bare, named]), |_| true), ["eth0"]);
}

#[test]
fn four_ports_on_a_narrow_link_beside_gpus_manage_switches() {
    let port = |n| format!(r#"<object type="OSDev" name="rd{n}" osdev_type="3"/>"#);
    let mut cards =
        Vec::from_iter((0..4).map(|n| card(&format!("01:00.{n}"), "0207 [15b3:1021]", &port(n))));
    cards.push(card("02:00.0", "0207 [15b3:1021]", &port(4)));
    cards.push(card("03:00.0", "0302 [10de:2901]", ""));
    assert_eq!(names(&lstopo(&cards), |nic| !nic.is_management), ["rd4:1"]);
}

#[test]
fn a_paravirtual_nic_takes_the_place_of_its_slave() {
    let with_address = |name| {
        interface(name).replace(
            "/>",
            r#"><info name="Address" value="02:00:00:00:00:01"/></object>"#,
        )
    };
    let verbs = r#"<object type="OSDev" name="mlx5_an0" osdev_type="3"/>"#;
    let machine = lstopo(&[
        card(
            "01:00.0",
            "0200 [15b3:101a]",
            &(with_address("eth1") + verbs),
        ),
        with_address("eth0"),
    ]);
    assert_eq!(names(&machine, |_| true), ["eth0"]);
    assert_eq!(machine.nics[0].location.pci, "01:00.0".parse().ok());
}

#[test]
fn nccls_dump_names_its_ports() {
    let text = mca_testkit::machines::NCCL;
    let machine = Snapshot::parse(text).unwrap().machine;
    assert_eq!(names(&machine, |_| true), ["mlx5_0:1", "eth0"]);
    let port = &machine.nics[0];
    assert_eq!(
        (port.fabric, port.bandwidth),
        (Fabric::Roce, Some(200_000_000_000))
    );
    assert_eq!(port.location.slot_bandwidth, Some(252_062_000_000));
    assert_eq!(port.location.bridges, machine.gpus[0].location.bridges);
    assert_eq!(
        (port.location.cpus.to_string(), machine.numa_nodes[0].id),
        ("36-39".into(), 1)
    );

    for (from, to, cause) in [
        ("0000:11:00.0", "gpu0", "line 4: busid"),
        ("</system>", "", "cut short"),
    ] {
        let message = Snapshot::parse(&text.replace(from, to))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(cause) && message.contains("NCCL"),
            "{message}"
        );
    }
}
