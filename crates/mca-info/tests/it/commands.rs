//! What every command promises: JSON keys, streams, colour, and text that stays text.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Run, cluster_host, example_machine, mca_info, nic_of, save};

#[track_caller]
fn assert_keys(value: &Value, keys: &[&str]) {
    for key in keys {
        assert!(value.get(key).is_some(), "no {key} in {value}");
    }
}

#[track_caller]
fn assert_is_choice(choice: &Value) {
    assert_keys(
        choice,
        &["transport", "nic", "degraded", "lanes", "rejected"],
    );
    assert_keys(&choice["nic"], &["name", "pci", "address"]);
    assert_eq!(choice["lanes"][0]["role"], "am");
    for lane in choice["lanes"].as_array().unwrap() {
        assert_keys(lane, &["role", "transport", "nic"]);
        assert_keys(&lane["nic"], &["name", "pci", "address"]);
    }
    for rejection in choice["rejected"].as_array().unwrap() {
        assert_keys(rejection, &["transport", "nic", "reason", "detail"]);
    }
}

#[test]
fn json_has_the_documented_keys() {
    let example = example_machine();
    assert_is_choice(&mca_info().run_on(&example, "select --json").exits(0).json());
    let plan = mca_info()
        .run_on(&example, "--json plan --cpus 0 --cpus 16")
        .exits(0)
        .json();
    assert_eq!(plan["ranks"].as_array().unwrap().len(), 2);
    assert_is_choice(&plan["ranks"][1]);
    let check = mca_info()
        .args(["check", "--json"])
        .arg(&example)
        .run("")
        .exits(0)
        .json();
    assert_keys(&check, &["ok", "family", "hosts", "problems"]);
    assert_is_choice(&check["hosts"][0]);
    let overview = mca_info().run("--json").exits(0).json();
    assert_keys(&overview, &["version", "components", "unloaded", "choice"]);
}

#[test]
fn a_failed_selection_gives_its_reasons_as_data_and_as_text() {
    let arguments = "select --mca transport_min_bandwidth 100000Gb/s";
    let report = mca_info()
        .run_on(&example_machine(), &format!("{arguments} --json"))
        .exits(1)
        .json();
    assert_eq!(
        (&report["transport"], &report["nic"]),
        (&Value::Null, &Value::Null)
    );
    assert!(
        report["error"]
            .as_str()
            .unwrap()
            .contains("transport_min_bandwidth")
    );
    assert!(!report["rejected"].as_array().unwrap().is_empty());
    mca_info()
        .run_on(&example_machine(), arguments)
        .exits(1)
        .complains("transport_min_bandwidth");
}

#[test]
fn settings_before_and_after_the_command_both_hold() {
    let arguments = "--mca transport tcp --json select --mca transport_nic_include eno1";
    let choice = mca_info()
        .run_on(&example_machine(), arguments)
        .exits(0)
        .json();
    assert_eq!(
        (&choice["transport"], nic_of(&choice)),
        (&json!("tcp"), "eno1")
    );
}

#[test]
fn a_warning_comes_once_and_on_stderr() {
    let arguments = "plan --ranks 8 --json --mca transport tcp --mca transport_tcp_if_inclde ib0";
    let ran = mca_info().run_on(&example_machine(), arguments).exits(0);
    assert_eq!(ran.json()["ranks"][7]["degraded"], true);
    assert_eq!(
        ran.stderr.matches("transport_tcp_if_include").count(),
        1,
        "{}",
        ran.stderr
    );
    assert_eq!(ran.stderr.matches("warning:").count(), 2, "{}", ran.stderr);
}

#[test]
fn verbosity_shows_the_log() {
    let quiet = mca_info().run_on(&example_machine(), "select").exits(0);
    assert_eq!(quiet.stderr, "");
    let loud = mca_info().run_on(&example_machine(), "select --mca transport_tcp_verbose 10");
    assert_eq!(loud.exits(0).complains("eno1").stdout, quiet.stdout);
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    for arguments in ["", "--all", "--help", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(mca_info().stdout(writer).run(arguments).exits(0).stderr, "");
    }
    let full = Stdio::from(std::fs::File::create("/dev/full").unwrap());
    mca_info()
        .stdout(full)
        .run_on(&example_machine(), "snapshot")
        .exits(2)
        .complains("cannot write");
}

#[test]
fn colour_is_for_terminals() {
    let coloured = |variables: &[(&str, &str)]| {
        let ran = mca_info()
            .envs(variables.to_vec())
            .run_on(&example_machine(), "select");
        ran.exits(0).stdout.contains('\x1b')
    };
    assert!(!coloured(&[("TERM", "xterm")]));
    assert!(coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn names_from_a_file_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut host = cluster_host(1);
    host.machine.name = "R&D <b>\x1b[2J".to_owned();
    host.machine.nics[2].name = "e<&\x1b\n1".to_owned();
    host.machine.nics[2].interface = Some(host.machine.nics[2].name.clone());
    let file = save(folder.path(), "host.json", &host);
    for command in ["select", "devices", "plan --ranks 2 --svg plan.svg"] {
        let ran = mca_info()
            .current_dir(&folder)
            .run_on(&file, command)
            .exits(0);
        assert!(
            !ran.stdout.contains('\x1b') && !ran.stderr.contains('\x1b'),
            "{ran:?}"
        );
    }
    let picture = std::fs::read_to_string(folder.path().join("plan.svg")).unwrap();
    assert!(picture.contains("R&amp;D &lt;b&gt;") && picture.contains("e&lt;&amp;"));
    assert!(!picture.contains('\x1b') && !picture.contains("<b>"));
}

#[test]
fn a_plugin_file_that_will_not_load_is_listed_with_its_reason() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libmca_transport_stale.so"), "").unwrap();
    let ran = mca_info()
        .env("MCA_mca_component_path", folder.path())
        .run("");
    ran.exits(0)
        .prints("libmca_transport_stale.so")
        .prints("tcp");
}

#[test]
fn completions_know_the_commands_and_common_flags() {
    for shell in ["bash", "zsh", "fish"] {
        mca_info()
            .args(["completions", shell])
            .run("")
            .exits(0)
            .prints("map-by")
            .prints("tune");
    }
}
