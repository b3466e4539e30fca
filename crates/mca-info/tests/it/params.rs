//! The parameter views, and parameters as they reach the real plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::{Ran, Run, example_machine, mca_info};

/// Parameter, then key, then each value.
type Listing = BTreeMap<String, BTreeMap<String, Vec<String>>>;

/// Reads `--parsable` lines as a script written for `ompi_info` would, and checks their order.
fn parse(output: &str) -> Listing {
    const ORDER: [&str; 11] = [
        "value",
        "source",
        "status",
        "level",
        "help",
        "enumerator",
        "deprecated",
        "type",
        "synonym_of",
        "synonym",
        "disabled",
    ];
    let mut listing = Listing::new();
    let mut previous = 0;
    for line in output.lines() {
        let ["mca", _, _, "param", name, key, value] = line.splitn(7, ':').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let Some(position) = ORDER.iter().position(|known| *known == key) else {
            continue;
        };
        assert!(
            position == 0 || position >= previous,
            "out of order: {line}"
        );
        previous = position;
        let value = match key {
            "value" if value.contains(':') => {
                value.strip_prefix('"').unwrap().strip_suffix('"').unwrap()
            }
            "synonym" | "synonym_of" => value.strip_prefix("name:").unwrap(),
            "enumerator" => value.strip_prefix("value:").unwrap(),
            _ => value,
        };
        listing
            .entry(name.into())
            .or_default()
            .entry(key.into())
            .or_default()
            .push(value.into());
    }
    for (name, keys) in &listing {
        assert!(
            (1..=9).contains(&keys["level"][0].parse::<u8>().unwrap()),
            "{name}"
        );
        assert!(["yes", "no"].contains(&&*keys["deprecated"][0]), "{name}");
        assert!(
            ["value", "source", "status", "type", "disabled"]
                .iter()
                .all(|key| keys.contains_key(*key)),
            "{name}"
        );
    }
    listing
}

/// The name and value of each parameter that is set.
pub(crate) fn changed(command: &mut Command) -> Vec<(String, String)> {
    let json = command.run("--changed --json").exits(0).json();
    assert_eq!(json["inactive"], Value::Array(Vec::new()));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    json["parameters"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (text(&row["name"]), text(&row["value"])))
        .collect()
}

#[test]
fn one_parser_reads_our_output_and_ompi_infos() {
    let Some(ompi_info) = mca_testkit::program("ompi_info") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("both.conf");
    fs::write(
        &file,
        "# shared\nbtl_tcp_port_min_v4 = 20000\nbtl_tcp_sndbuf = 64k\nbtl_tcp_disable_family = 6\n",
    )
    .unwrap();
    let run = |command: &mut Command| {
        command
            .env("OMPI_MCA_mca_base_param_files", &file)
            .env("OMPI_MCA_btl_tcp_if_include", "fd00::/8");
        parse(
            &command
                .run("--param btl tcp --level 9 --parsable")
                .exits(0)
                .stdout,
        )
    };
    let (theirs, ours) = (
        run(&mut Command::new(ompi_info)),
        run(mca_info().env("MCA_compat", "ompi")),
    );
    for name in ["if_include", "port_min_v4", "sndbuf", "disable_family"]
        .map(|name| format!("btl_tcp_{name}"))
    {
        for key in ["value", "source", "deprecated", "disabled"] {
            assert_eq!(ours[&name][key], theirs[&name][key], "{name} {key}");
        }
    }
    assert_eq!(ours["btl_tcp_if_include"]["value"], ["fd00::/8"]);
    assert_eq!(
        ours["btl_tcp_if_include"]["synonym_of"],
        ["transport_tcp_if_include"]
    );

    let all = parse(&mca_info().run("--all --parsable").exits(0).stdout);
    let types: BTreeSet<&str> = all.values().map(|keys| keys["type"][0].as_str()).collect();
    assert_eq!(Vec::from_iter(types), ["bool", "int", "size_t", "string"]);
}

#[test]
fn the_pretty_lines_are_ompi_infos() {
    let ran = mca_info()
        .env("MCA_btl_tcp_if_include", "eth0")
        .run("--param transport tcp --mca transport_tcp_if_include eth1");
    ran.exits(0)
        .prints("           MCA transport: tcp (MCA v")
        .prints(
            "\n       MCA transport tcp: parameter \"transport_tcp_if_include\" (current value: \"eth1\", data source: command line, \
             level: 1 user/basic, type: string, synonyms: btl_tcp_if_include)\n                          Interfaces",
        )
        .prints("Overrode: btl_tcp_if_include=\"eth0\" from environment")
        .prints("more with --level 9");
}

#[test]
fn levels_and_components_narrow_the_listing() {
    let names =
        |arguments: &str| parse(&mca_info().arg("--parsable").run(arguments).exits(0).stdout);
    assert!(!names("--param transport tcp").contains_key("transport_tcp_priority"));
    assert!(names("--params transport tcp --level 4").contains_key("transport_tcp_priority"));
    assert!(
        names("--param transport base")
            .keys()
            .all(|name| !name.contains("_tcp_"))
    );
    assert_eq!(names("--param all all --level 9"), names("--all"));
    mca_info()
        .run("--param transport tpc")
        .exits(2)
        .complains("tcp");
    mca_info()
        .run("--param nothing all")
        .exits(2)
        .complains("transport");
    mca_info().run("--all --level 10").exits(2);
}

#[test]
fn open_mpis_names_set_the_real_parameters() {
    let mut names = vec![(
        "btl_tcp_disable_family".to_owned(),
        "transport_addr_family".to_owned(),
        "4",
        "ipv6",
    )];
    for prefix in ["opal_common", "mtl", "btl"] {
        for (name, value) in [
            ("provider_include", "efa"),
            ("provider_exclude", "psm3"),
            ("verbose", "7"),
        ] {
            names.push((
                format!("{prefix}_ofi_{name}"),
                format!("transport_ofi_{name}"),
                value,
                value,
            ));
        }
    }
    for name in [
        "if_include",
        "if_exclude",
        "port_min_v4",
        "port_range_v4",
        "port_min_v6",
        "port_range_v6",
    ] {
        names.push((
            format!("btl_tcp_{name}"),
            format!("transport_tcp_{name}"),
            "2000",
            "2000",
        ));
    }
    for (synonym, real, written, meant) in names {
        assert_eq!(
            changed(mca_info().env(format!("MCA_{synonym}"), written)),
            [(real, meant.to_owned())]
        );
    }
}

#[test]
fn open_mpis_lists_choose_our_transports_only_on_request() {
    let folder = tempfile::tempdir().unwrap();
    for (list, value, ours) in [
        ("btl", "self,tcp", "tcp"),
        ("pml", "ucx", "ucx"),
        ("btl", "self,openib", "ofi,ucx"),
        ("pml", "ob1", "^ucx"),
    ] {
        let command = |compat| {
            changed(
                mca_info()
                    .env("OPAL_SYSCONFDIR", folder.path())
                    .env(format!("OMPI_MCA_{list}"), value)
                    .env("MCA_compat", compat),
            )
        };
        assert_eq!(
            command("ompi")[1],
            ("transport".to_owned(), ours.to_owned())
        );
        assert_eq!(command("none").len(), 1);
    }
}

#[test]
fn a_mistyped_name_warns_and_an_absent_plugins_setting_is_inactive() {
    let run = |arguments| {
        let variables = [
            ("MCA_transport_tcp_if_inclde", "eth1"),
            ("MCA_transport_verbs_gid_index", "3"),
        ];
        mca_info()
            .envs(variables)
            .run(arguments)
            .complains("did you mean transport_tcp_if_include?")
    };
    let ran = run("--changed")
        .exits(0)
        .prints("inactive parameter \"transport_verbs_gid_index\"");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    run("").prints("transport_verbs_gid_index=3");
    run("--changed --mca mca_strict on").exits(2);
}

#[test]
fn verbosity_controls_one_components_logging() {
    let select = |settings: &str| -> Ran {
        mca_info()
            .run_on(&example_machine(), &format!("select --cpus 0 {settings}"))
            .exits(0)
    };
    assert_eq!(select("").stderr, "");
    let ran = select("--mca transport_tcp_verbose 100").complains("transport/tcp");
    assert!(!ran.stderr.contains("transport/ofi"), "{}", ran.stderr);
    select("--mca opal_common_ofi_verbose 1").complains("transport/ofi");
}

#[test]
fn the_template_uncommented_sets_every_default() {
    let template = mca_info().run("--template").exits(0).stdout;
    let is_setting = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase());
    let uncommented: Vec<&str> = template
        .lines()
        .map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line))
        .collect();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("params.toml");
    let set_by = |text: &str| {
        fs::write(&file, text).unwrap();
        changed(mca_info().arg("--tune").arg(&file))
    };
    assert_eq!(set_by(&template), []);

    let (set, defaults) = (
        set_by(&uncommented.join("\n")),
        parse(&mca_info().run("--all --parsable").stdout),
    );
    let settable = defaults
        .iter()
        .filter(|(name, keys)| !keys.contains_key("synonym_of") && *name != "mca_param_files");
    assert_eq!(
        BTreeMap::from_iter(set),
        settable
            .map(|(name, keys)| (name.clone(), keys["value"][0].clone()))
            .collect()
    );
}

#[test]
fn the_reference_is_current() {
    let written =
        fs::read_to_string(mca_testkit::root().join("docs/parameter-reference.md")).unwrap();
    let generated = mca_info().run("--reference").exits(0).stdout;
    assert!(
        written == generated,
        "run: cargo run -q -p mca-info -- --reference > docs/parameter-reference.md"
    );
}

#[test]
fn listing_loads_no_fabric_library() {
    let ran = mca_info()
        .env("LD_DEBUG", "files")
        .run("--all --mca transport ucx,ofi")
        .exits(0)
        .complains("libc.so");
    assert!(!ran.stderr.contains("libucp") && !ran.stderr.contains("libfabric"));
}
