//! Choices on XML that tells less than a snapshot.

use crate::support::{Ran, Run, mca_info, nic_of};

fn on(xml: &str, arguments: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("host.xml");
    std::fs::write(&file, xml).unwrap();
    mca_info().run_on(&file, arguments)
}

#[test]
fn a_nic_outside_the_exporters_cpuset_is_not_local() {
    let far = r#"<object type="Group" cpuset="0x0"><object type="NUMANode" os_index="1" cpuset="0x0"/>
        <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00">
        <object type="OSDev" name="mlx5_0" osdev_type="3"/></object></object>"#;
    let machine = |first: &str, second: &str| {
        format!(
            r#"<topology version="2.0"><object type="Machine" cpuset="0x3">
            <object type="Package" os_index="0" cpuset="0x3"><object type="NUMANode" os_index="0" cpuset="0x3"/>{first}</object>
            <object type="Package" os_index="1" cpuset="0x0">{second}</object></object></topology>"#
        )
    };
    for (xml, path) in [
        (machine("", far), "another package"),
        (machine(far, ""), "another NUMA node"),
    ] {
        on(&xml, "select --cpus 0").exits(0).prints(path);
        on(&xml, "select --cpus 0 --mca transport_require local_nic").exits(1);
    }
}

#[test]
fn nccls_pairs_are_used() {
    let pair = |n| {
        format!(
            r#"<pci busid="ffff:ff:0{n}.0" class="0x060400"><pci busid="000{n}:00:00.0" class="0x030200"/>
            <pci busid="010{n}:00:00.0" class="0x020700"/></pci>"#
        )
    };
    let xml = format!(
        r#"<system version="1"><cpu numaid="0">{}</cpu></system>"#,
        [1, 2, 3].map(pair).concat()
    );
    for n in 1..=3 {
        let arguments =
            format!("select --json --gpu 000{n}:00:00.0 --mca transport_require gpu_direct");
        assert_eq!(
            nic_of(&on(&xml, &arguments).exits(0).json()),
            format!("010{n}:00:00.0:1")
        );
    }
}
