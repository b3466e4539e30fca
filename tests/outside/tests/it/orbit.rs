//! `examples/orbit`, as its users meet it.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use mca_testkit::Namespace;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outside, files, installed, isolated, root, run, says, succeeds};

static ORBIT: LazyLock<Outside> = LazyLock::new(|| {
    let orbit = Outside::example("orbit");
    orbit.cargo("build --offline --bins --examples");
    orbit
});

fn plugins() -> TempDir {
    installed(&ORBIT.built("examples/libmca_codec_rle.so"))
}

fn program(name: &str) -> Command {
    let mut command = isolated(Command::new(ORBIT.built(name)));
    command.env("ORBIT_transport_nic_include", "lo");
    command
}

fn info(arguments: &str) -> Command {
    let mut command = program("orbit-info");
    command.args(arguments.split_whitespace());
    command
}

#[test]
fn it_is_under_150_lines() {
    let files = files(&root().join("examples/orbit"));
    let lines = files
        .iter()
        .map(|file| fs::read_to_string(file).unwrap().lines().count());
    assert!(lines.sum::<usize>() < 150);
}

#[test]
fn it_sends_through_the_linked_codec_or_the_loaded_one() {
    let plugins = plugins();
    let mut orbit = program("orbit");
    orbit.envs([
        ("ORBIT_STRICT", "1"),
        ("ORBIT_LOG", "debug"),
        ("ORBIT_TOKEN", "x"),
    ]);
    says(
        &succeeds(&mut orbit).0,
        &["plain on 127.0.0.1:", "[97, 97, 97, 97, 97, 97, 97, 98]"],
    );
    orbit.env("ORBIT_COMPONENT_PATH", plugins.path());
    says(
        &succeeds(&mut orbit).0,
        &["rle on 127.0.0.1:", "[7, 97, 1, 98]"],
    );
    orbit.envs([("MCA_codec", "rle"), ("ORBIT_CODEC", "plain")]);
    says(&succeeds(&mut orbit).0, &["plain on"]);
}

#[test]
fn it_binds_loopback_when_offline_and_a_link_local_address_when_told() {
    let Some(host) = Namespace::new() else { return };
    let orbit = || isolated(host.command(ORBIT.built("orbit")));
    says(
        &succeeds(orbit().env("ORBIT_STRICT", "1")).0,
        &["on 127.0.0.1:"],
    );

    host.join("fast0", &host, "docker0");
    host.address("docker0", "10.10.0.1/24");
    host.address("fast0", "10.20.0.1/24");
    host.run("ip link set fast0 down; ip link set fast0 addrgenmode none up; ip addr add fe80::1/64 dev fast0 nodad");
    says(&succeeds(&mut orbit()).0, &["on 10.20.0.1:"]);
    for list in ["fast0", "fe80::1"] {
        let settings = [
            ("ORBIT_transport_nic_include", list),
            ("ORBIT_transport_addr_family", "ipv6"),
        ];
        says(&succeeds(orbit().envs(settings)).0, &["on [fe80::1%"]);
    }
}

#[test]
fn it_logs_its_settings_when_asked() {
    let home = TempDir::new().unwrap();
    let file = home.path().join("orbit/params.conf");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, "transport_nic_exclude = virbr*").unwrap();
    let mut orbit = program("orbit");
    orbit.env("XDG_CONFIG_HOME", home.path());
    assert_eq!(succeeds(&mut orbit).1, "");
    let (_, log) = succeeds(orbit.env("MCA_show_params", "changed"));
    says(
        &log,
        &[
            &format!("parameter file {}: read", file.display()),
            &format!(
                "transport_nic_exclude=virbr* from file ({}:1)",
                file.display()
            ),
            "transport_nic_exclude=docker* from runtime default",
            "transport_nic_include=lo from environment (ORBIT_transport_nic_include)",
        ],
    );
    assert!(!log.contains("from default"), "{log}");
    let (_, log) = succeeds(orbit.env("MCA_show_params", "all"));
    says(
        &log,
        &[
            "codec_plain_priority=10 from default",
            "override.conf: absent",
        ],
    );
}

#[test]
fn its_command_shows_its_frameworks_defaults_and_plugins() {
    let plugins = plugins();
    let shown = |arguments| succeeds(info(arguments).env("ORBIT_component_path", plugins.path())).0;
    let overview: Value = serde_json::from_str(&shown("--json")).unwrap();
    let components = overview["components"].as_array().unwrap().iter();
    let names: Vec<_> = components.map(|component| &component["name"]).collect();
    assert_eq!(
        names,
        ["rle", "plain"],
        "it links nothing that the runtime does not"
    );
    assert_eq!(overview["choice"]["nic"]["name"], "lo");
    says(
        &shown(""),
        &[
            "Components of orbit-info",
            "libmca_codec_rle.so",
            "127.0.0.1",
        ],
    );
    says(&shown("select"), &["127.0.0.1"]);
    says(&shown("plan --ranks 2"), &["2 ranks", "sockets"]);
    says(
        &shown("--param codec rle --level 9"),
        &["codec_rle_priority", "Loaded from"],
    );
    says(
        &shown("--changed"),
        &[
            "\"docker*\", data source: runtime default",
            "environment (ORBIT_component_path)",
        ],
    );
    says(
        &shown("--template"),
        &["/etc/orbit/params.toml", "#codec = "],
    );
}

#[test]
fn every_message_names_its_command() {
    let commands = "devices select plan snapshot check env exec completions".split(' ');
    let helps = commands.map(|command| format!("{command} --help"));
    let others = [
        "",
        "--help",
        "--version",
        "--nonsense",
        "--reference",
        "completions bash",
        "--changed --mca zzzzzzzzzzzzzzzzzzzz 1",
        "select --machine /dev/null",
        "check /dev/null",
    ];
    for arguments in helps.chain(others.map(str::to_owned)) {
        let (_, stdout, stderr) = run(&mut info(&arguments));
        let said = stdout + &stderr;
        assert!(
            said.contains("orbit-info") && !said.contains("mca-info"),
            "{arguments}:\n{said}"
        );
    }
}

#[test]
fn its_command_checks_and_exports_the_address_for_its_sockets() {
    let folder = TempDir::new().unwrap();
    let first = root().join("config/example-machine.json");
    let mut snapshot = mca_runtime::Snapshot::read(&first).unwrap();
    snapshot.machine.host_id.push('2');
    for nic in &mut snapshot.machine.nics {
        nic.addresses = vec!["fd00::2/64".parse().unwrap()];
    }
    let second = folder.path().join("second.json");
    fs::write(&second, snapshot.to_json()).unwrap();
    let on = |arguments| {
        let mut command = info(arguments);
        command
            .env_remove("ORBIT_transport_nic_include")
            .arg(&first);
        command
    };
    says(&succeeds(&mut on("check")).0, &["sockets over IPoIB"]);
    says(&run(on("check").arg(&second)).1, &["would fail", "IPv6"]);
    says(
        &succeeds(&mut on("env --cpus 20 --machine")).0,
        &["GLOO_SOCKET_IFNAME", "ib2"],
    );
}

#[test]
fn it_shares_a_sites_file_with_programs_that_have_more() {
    let site = TempDir::new().unwrap();
    let settings = "transport = ucx,shm\ntransport_connect_timeout = 5s\nmca_strict = on";
    fs::write(site.path().join("params.conf"), settings).unwrap();
    let (stdout, stderr) = succeeds(program("orbit").env("MCA_SYSCONFDIR", site.path()));
    says(&stdout, &["plain on 127.0.0.1:"]);
    assert_eq!(stderr, "");
}

#[test]
fn a_plugin_that_its_list_leaves_unopened_is_suggested_and_keeps_its_settings_hidden() {
    let plugins = plugins();
    let path = [("ORBIT_component_path", plugins.path())];
    let (_, _, stderr) = run(program("orbit").envs(path).env("ORBIT_codec", "rlf"));
    says(&stderr, &["did you mean rle?", "choose from plain, rle"]);
    let (stdout, _) =
        succeeds(info("--changed --mca codec plain --mca codec_rle_key hunter2").envs(path));
    says(&stdout, &["\"codec_rle_key\" (current value: \"<hidden>\""]);
}

#[test]
fn with_no_codec_left_it_says_why_in_plain_lines() {
    let (_, _, stderr) = run(program("orbit").env("ORBIT_codec", "^plain"));
    let lines = "Error: no codec component can be used\n  plain: excluded by codec=^plain";
    says(&stderr, &[lines]);
}
