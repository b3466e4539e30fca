//! Choices on made-up machines, against answers worked out from their PCI trees.

use std::collections::BTreeMap;
use std::path::Path;

use mca_testkit::machines;
use serde_json::Value;

use crate::support::{Run, mca_info, nic_of};

/// The chosen NIC, without its port number.
fn device(choice: &Value) -> String {
    nic_of(choice).trim_end_matches(":1").to_owned()
}

/// Checks that `select FLAG PLACE` gives one of the NICs listed beside each place.
#[track_caller]
fn chooses(name: &str, flag: &str, answers: &[(&str, &str)]) {
    chooses_degraded(name, flag, answers, "");
}

/// The same, where the choices for the places in `expected` are degraded.
#[track_caller]
fn chooses_degraded(name: &str, flag: &str, answers: &[(&str, &str)], expected: &str) {
    let (file, mut degraded) = (machines::file(name), Vec::new());
    for (places, right) in answers {
        for place in places.split(' ') {
            let ran = mca_info().run_on(&file, &format!("select --json {flag} {place}"));
            let choice = ran.exits(0).json();
            let chosen = device(&choice);
            assert!(
                right.split(' ').any(|nic| nic == chosen),
                "{name} {flag} {place}: {chosen}"
            );
            if choice["degraded"] == true {
                degraded.push(place);
            }
            assert_eq!(choice["predicted"], true);
        }
    }
    assert_eq!(degraded.join(" "), expected, "the degraded choices");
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
fn each_package_keeps_to_its_own_card() {
    let name = "two-socket-six-gpus";
    let (first, second) = ("mlx5_0 mlx5_1", "mlx5_2 mlx5_3");
    chooses(name, "--cpus", &[("0", first), ("8", second)]);
    let gpus = [
        ("0000:23:00.0 0000:24:00.0 0000:25:00.0", first),
        ("0001:23:00.0 0001:24:00.0 0001:25:00.0", second),
    ];
    chooses(name, "--gpu", &gpus);
}

#[test]
fn ranks_that_alternate_between_packages_leave_no_nic_idle() {
    let file = machines::file("two-socket-six-gpus");
    let layout = "--ranks 8 --map-by package";
    assert_eq!(loads(&plan(&file, layout)), [2, 2, 2, 2]);
    let modulo = format!("{layout} --mca transport_nic_policy modulo");
    assert_eq!(loads(&plan(&file, &modulo)), [4, 4]);
}

#[test]
fn a_nic_on_one_cache_serves_its_whole_numa_node() {
    let cpus = [("0", "hsn1"), ("4", "hsn3"), ("8", "hsn0"), ("12", "hsn2")];
    chooses("nics-on-caches", "--cpus", &cpus);
    let gpus = [
        ("11:00.0 19:00.0", "hsn1"),
        ("21:00.0 29:00.0", "hsn3"),
        ("31:00.0 39:00.0", "hsn0"),
        ("41:00.0 49:00.0", "hsn2"),
    ];
    chooses("nics-on-caches", "--gpu", &gpus);
}

#[test]
fn a_far_port_beats_near_ones_that_are_down_or_slow() {
    let either = "mlx5_2 mlx5_3";
    let cpus = [("16", "mlx5_2"), ("20", "mlx5_3"), ("0 4", either)];
    chooses("most-ports-down", "--cpus", &cpus);
    let gpus = [
        ("34:00.0", "mlx5_2"),
        ("44:00.0", "mlx5_3"),
        ("14:00.0 24:00.0", either),
    ];
    chooses_degraded("most-ports-down", "--gpu", &gpus, "14:00.0 24:00.0");
}

#[test]
fn a_package_without_a_nic_uses_the_other_ones() {
    chooses("one-socket-bare", "--cpus", &[("0 6 11", "mlx5_0")]);
    let gpus = [("13:00.0 33:00.0 43:00.0", "mlx5_0")];
    chooses("one-socket-bare", "--gpu", &gpus);
}

#[test]
fn the_gpus_of_a_host_bridge_share_its_nic() {
    chooses("flat-pci-no-cores", "--cpus", &[("0", "efa0 efa1")]);
    let gpus = [
        ("10:03.0 10:04.0", "efa0"),
        ("20:03.0 20:04.0", "efa1"),
        ("30:03.0 30:04.0", "efa2"),
        ("40:03.0 40:04.0", "efa3"),
    ];
    chooses("flat-pci-no-cores", "--gpu", &gpus);
}

#[test]
fn each_of_32_ranks_gets_a_near_efa_of_its_own() {
    let file = machines::file("sixty-four-nics");
    // The first digit of a bus numbers its switch: 1 to 4 are on package 0.
    let switch = |pci: &Value| pci.as_str().unwrap()[5..6].parse::<u8>().unwrap();
    let by_package = plan(&file, "--ranks 32 --map-by package");
    assert_eq!(loads(&by_package), [1; 32]);
    for (rank, choice) in by_package.iter().enumerate() {
        assert!(device(choice).starts_with("efa"));
        let is_on_second = switch(&choice["nic"]["pci"]) > 4;
        assert_eq!(is_on_second, rank % 2 == 1, "rank {rank}");
    }
    let by_gpu = plan(&file, "--ranks 32 --map-by gpu");
    assert_eq!(loads(&by_gpu), [1; 32]);
    for choice in &by_gpu {
        assert!(device(choice).starts_with("efa"));
        assert_eq!(switch(&choice["nic"]["pci"]), switch(&choice["gpu"]));
    }
}

#[test]
fn reasons_on_a_machine_with_64_nics_fit_a_screen() {
    let file = machines::file("sixty-four-nics");
    let text = mca_info().run_on(&file, "select --cpus 0").exits(0).stdout;
    assert!(text.lines().count() < 40, "{text}");
}

#[test]
fn the_rdma_device_under_a_paravirtual_nic_is_not_the_fabric() {
    chooses("paravirtual-nic", "--cpus", &[("0 4 8 79", "mlx5_1")]);
}

#[test]
fn omni_path_beats_iwarp() {
    let cpus = [("0", "hfi1_0"), ("6", "hfi1_1")];
    chooses("two-fabrics-format-1", "--cpus", &cpus);
}

#[test]
fn xml_format_3_is_read_and_a_newer_one_is_explained() {
    let file = machines::file("virtual-functions-format-3");
    let select = || mca_info().run_on(&file, "select --cpus 4 --json");
    assert_eq!(device(&select().exits(0).json()), "eth1");
    let xml = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, xml.replace("version='3.0'", "version='4.0'")).unwrap();
    select()
        .exits(2)
        .complains("4.0")
        .complains("--export-xml-flags");
}
