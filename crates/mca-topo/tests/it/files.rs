use std::fs;

use mca_core::machine::{Fabric, PortState};
use mca_topo::Snapshot;
use serde_json::Value;

const XML: &str = include_str!("machine.xml");
/// Never edit these two files: every release must read them.
const VERSION_1: &str = include_str!("snapshot-v1.json");
const LATER_KEYS: &str = include_str!("snapshot-v1-ports.json");

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let message = Snapshot::parse(text).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

fn assert_holds(whole: &Value, part: &Value) {
    match part {
        Value::Object(keys) => keys.iter().for_each(|(k, v)| assert_holds(&whole[k], v)),
        Value::Array(items) => (0..)
            .zip(items)
            .for_each(|(i, v)| assert_holds(&whole[i], v)),
        _ => assert_eq!(whole, part),
    }
}

#[test]
fn version_1_loses_nothing() {
    for sample in [VERSION_1, LATER_KEYS] {
        let snapshot = Snapshot::parse(sample).unwrap();
        let written = snapshot.to_json();
        let json = |text| serde_json::from_str(text).unwrap();
        assert_holds(&json(&written), &json(sample));
        assert_eq!(Snapshot::parse(&written).unwrap(), snapshot);
    }
}

#[test]
fn a_newer_version_is_refused_whatever_its_shape() {
    let newer = VERSION_1.replace(r#""version": 1"#, r#""version": 2"#);
    assert_refused(&newer, "version 2 snapshot");
    assert_refused(r#"{"machine": [], "version": 7}"#, "version 7 snapshot");
    assert_refused(&XML.replace(r#""2.0""#, r#""4.0""#), "format \"4.0\"");
}

#[test]
fn the_example_machine_loads() {
    let file = mca_testkit::root().join("config/example-machine.json");
    let Snapshot {
        machine, offers, ..
    } = Snapshot::read(file).unwrap();
    assert_eq!((machine.cores.len(), machine.gpus.len()), (32, 4));
    for (offer, gpu) in offers["ucx"].offers.iter().zip(&machine.gpus) {
        let nic = machine.nic(&offer.nic).unwrap();
        assert_eq!(nic.location.bridges[..3], gpu.location.bridges[..3]);
    }
}

#[test]
fn xml_gives_ports_places_and_gpus() {
    let machine = Snapshot::parse(XML).unwrap().machine;
    assert_eq!(machine.name, "ash & elm");
    assert_eq!(machine.cpus.to_string(), "0-3,64");
    assert!(!machine.addresses_known);
    let nodes: Vec<_> = machine.numa_nodes.iter().map(|node| node.id).collect();
    assert_eq!(nodes, [0, 2], "nodes of memory alone are left out");

    let first = machine.nic("mlx4_0:1").unwrap();
    assert_eq!(
        (first.fabric, first.state),
        (Fabric::InfiniBand, PortState::Up)
    );
    assert_eq!(first.location.bridges, ["pci0000:10", "0000:10:01.0"]);
    assert_eq!(first.location.cpus.to_string(), "0-3");
    assert_eq!(first.location.slot_bandwidth, Some(63_015_000_000));
    let second = machine.nic("eth2").unwrap();
    assert_eq!(second.name, "mlx4_0:2");
    assert_eq!(
        (second.fabric, second.state),
        (Fabric::Roce, PortState::Down)
    );
    assert_eq!(
        machine.nic("far0").unwrap().location.cpus.to_string(),
        "4-7"
    );
    assert!(machine.nic("anywhere0").unwrap().location.cpus.is_empty());

    let gpus: Vec<_> = machine.gpus.iter().map(|gpu| &gpu.name).collect();
    assert_eq!(gpus, ["AMD 74a1"]);
}

#[test]
fn formats_1_and_3_give_the_same_machine() {
    let first = XML
        .replace(r#" version="2.0""#, "")
        .replace("Package", "Socket");
    let third = XML
        .replace(r#""2.0""#, r#""3.0""#)
        .replace(r#"osdev_type="2""#, r#"osdev_type="16""#)
        .replace(r#"osdev_type="3""#, r#"osdev_type="48""#);
    for text in [first, third] {
        assert_eq!(
            Snapshot::parse(&text).unwrap(),
            Snapshot::parse(XML).unwrap()
        );
    }
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    for text in [XML, VERSION_1] {
        let saved = format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(
            Snapshot::parse(&saved).unwrap(),
            Snapshot::parse(text).unwrap()
        );
    }
}

#[test]
fn foreign_text_is_named_as_such() {
    assert_refused(" \n", "is empty");
    assert_refused("transport = tcp", "neither a snapshot nor lstopo XML");
    assert_refused("<svg><g/></svg>", "not an lstopo topology");
    assert_refused("<topology/>", "lists no CPUs");
    assert_refused(r#"{"version": 3, "name": "x"}"#, "not a valid snapshot");
    assert_refused(r#"{"version": 1, "machine": {}}"#, "lists no CPUs");
    assert_refused(&XML.repeat(2), "a second topology");
    assert_refused(
        &XML.replace("0x000000f0", "many"),
        "line 34: complete_cpuset",
    );
    assert_refused(&"<topology>".repeat(100_000), "nest more than");
}

#[test]
fn a_truncated_file_is_never_half_read() {
    for text in [XML.trim_end(), VERSION_1.trim_end()] {
        for end in (0..text.len()).rev().step_by(13) {
            assert!(Snapshot::parse(&text[..end]).is_err(), "cut at {end}");
        }
        assert_refused(&text[..text.len() / 2], "cut short");
    }
}

#[test]
fn damage_gives_an_error_or_a_machine_and_no_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for text in [XML, VERSION_1].repeat(300) {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..3 {
            bytes[random.usize(..text.len())] = random.choice(*b"<>\"/,:0f-[&\xc3").unwrap();
        }
        match Snapshot::parse(&String::from_utf8_lossy(&bytes)) {
            Ok(snapshot) => assert!(!snapshot.machine.cpus.is_empty()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::File::create(path("huge"))
        .unwrap()
        .set_len(1 << 33)
        .unwrap();
    fs::write(path("wide"), b"\xff\xfe<\0t\0").unwrap();
    for (file, cause) in [
        (path("absent"), "No such file"),
        (path("."), "Is a directory"),
        (path("huge"), "limit of 32 MiB"),
        ("/dev/zero".into(), "limit of 32 MiB"),
        (path("wide"), "not UTF-8"),
    ] {
        let message = Snapshot::read(&file).unwrap_err().to_string();
        assert!(message.contains(file.to_str().unwrap()), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}
