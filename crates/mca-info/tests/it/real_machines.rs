//! Choices on published machines, against answers worked out from their PCI trees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Run, mca_info, nic_of};

fn machine(name: &str) -> Option<PathBuf> {
    Some(mca_testkit::topologies()?.join(format!("{name}.xml")))
}

/// The chosen NIC, without its port number.
fn device(choice: &Value) -> String {
    nic_of(choice).trim_end_matches(":1").to_owned()
}

/// Checks that `select FLAG PLACE` gives one of the NICs listed beside each place.
#[track_caller]
fn chooses(name: &str, flag: &str, answers: &[(&str, &str)]) {
    let Some(file) = machine(name) else { return };
    for (places, right) in answers {
        for place in places.split(' ') {
            let ran = mca_info().run_on(&file, &format!("select --json {flag} {place}"));
            let choice = ran.exits(0).json();
            let chosen = device(&choice);
            assert!(
                right.split(' ').any(|nic| nic == chosen),
                "{name} {flag} {place}: {chosen}"
            );
            assert_eq!(choice["degraded"], false);
            assert_eq!(choice["predicted"], true);
        }
    }
}

fn plan(file: &Path, layout: &str) -> Vec<Value> {
    let plan = mca_info()
        .run_on(file, &format!("plan --json {layout}"))
        .exits(0)
        .json();
    plan["ranks"].as_array().unwrap().clone()
}

fn loads(ranks: &[Value]) -> Vec<usize> {
    let mut loads = BTreeMap::new();
    for rank in ranks {
        *loads.entry(device(rank)).or_default() += 1;
    }
    loads.into_values().collect()
}

#[test]
fn summit() {
    let (first, second) = ("mlx5_0 mlx5_1", "mlx5_2 mlx5_3");
    chooses("summit", "--cpus", &[("0", first), ("88", second)]);
    chooses(
        "summit",
        "--gpu",
        &[
            ("0004:04:00.0 0004:05:00.0 0004:06:00.0", first),
            ("0035:03:00.0 0035:04:00.0 0035:05:00.0", second),
        ],
    );
}

#[test]
fn ranks_that_alternate_between_packages_leave_no_nic_idle() {
    let Some(file) = machine("summit") else {
        return;
    };
    let layout = "--ranks 8 --map-by package";
    assert_eq!(loads(&plan(&file, layout)), [2, 2, 2, 2]);
    let modulo = format!("{layout} --mca transport_nic_policy modulo");
    assert_eq!(loads(&plan(&file, &modulo)), [4, 4]);
}

#[test]
fn tioga() {
    chooses(
        "tioga",
        "--cpus",
        &[
            ("0", "hsi2"),
            ("16", "hsi1"),
            ("32", "hsi3"),
            ("48", "hsi0"),
        ],
    );
    chooses(
        "tioga",
        "--gpu",
        &[
            ("d1:00.0 d6:00.0", "hsi2"),
            ("c9:00.0 ce:00.0", "hsi1"),
            ("d9:00.0 de:00.0", "hsi3"),
            ("c1:00.0 c6:00.0", "hsi0"),
        ],
    );
}

#[test]
fn turin_h200() {
    let either = "mlx5_4 mlx5_5";
    chooses(
        "turin-h200",
        "--cpus",
        &[("96", "mlx5_4"), ("112", "mlx5_5"), ("0 16", either)],
    );
    chooses(
        "turin-h200",
        "--gpu",
        &[
            ("96:00.0", "mlx5_4"),
            ("e6:00.0", "mlx5_5"),
            ("06:00.0 16:00.0", either),
        ],
    );
}

#[test]
fn corona() {
    chooses("corona", "--cpus", &[("0 24 47", "mlx5_0")]);
    chooses("corona", "--gpu", &[("03:00.0 83:00.0 c3:00.0", "mlx5_0")]);
}

#[test]
fn aws_p4d() {
    chooses("aws-p4d", "--cpus", &[("0", "rdmap16s27 rdmap32s27")]);
    chooses(
        "aws-p4d",
        "--gpu",
        &[
            ("10:1c.0 10:1d.0", "rdmap16s27"),
            ("20:1c.0 20:1d.0", "rdmap32s27"),
            ("90:1c.0 90:1d.0", "rdmap144s27"),
            ("a0:1c.0 a0:1d.0", "rdmap160s27"),
        ],
    );
}

#[test]
fn aws_p5() {
    let Some(file) = machine("aws-p5") else {
        return;
    };
    let bus = |pci: &Value| u8::from_str_radix(&pci.as_str().unwrap()[5..7], 16).unwrap();
    let by_package = plan(&file, "--ranks 32 --map-by package");
    assert_eq!(loads(&by_package), [1; 32]);
    for (rank, choice) in by_package.iter().enumerate() {
        assert!(device(choice).starts_with("rdmap"));
        assert_eq!(
            bus(&choice["nic"]["pci"]) > 0x86,
            rank % 2 == 1,
            "rank {rank}"
        );
    }
    // In this file a switch's four EFAs have the four buses before its GPU's.
    let by_gpu = plan(&file, "--ranks 32 --map-by gpu");
    assert_eq!(loads(&by_gpu), [1; 32]);
    for choice in &by_gpu {
        let distance = bus(&choice["gpu"]).wrapping_sub(bus(&choice["nic"]["pci"]));
        assert!(
            (1..=4).contains(&distance),
            "{} for {}",
            choice["nic"],
            choice["gpu"]
        );
    }
}

#[test]
fn reasons_on_a_machine_with_64_nics_fit_a_screen() {
    let Some(file) = machine("aws-p5") else {
        return;
    };
    let text = mca_info().run_on(&file, "select --cpus 0").exits(0).stdout;
    assert!(text.lines().count() < 40, "{text}");
}

#[test]
fn azure_hbv4() {
    chooses("azure-hbv4", "--cpus", &[("0 44 88 175", "mlx5_ib0")]);
}

#[test]
fn daos_omnipath() {
    chooses(
        "daos-omnipath",
        "--cpus",
        &[("0", "hfi1_0"), ("24", "hfi1_1")],
    );
}

#[test]
fn xml_too_new_for_hwloc_is_read_or_explained() {
    let Some(file) = machine("usnic-vfs") else {
        return;
    };
    let ran = mca_info().run_on(&file, "select --cpus 0 --json");
    if ran.code == Some(0) {
        assert!(!nic_of(&ran.json()).is_empty());
    } else {
        ran.exits(2)
            .complains("3.0")
            .complains("--export-xml-flags");
    }
}
