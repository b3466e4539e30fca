use mca_param::{Layer, Sources};

use crate::support::{Host, mentions, registry, warnings};

/// Every place a setting can be made, lowest first.
const PLACES: [&str; 25] = [
    "runtime",
    "ompi/openmpi-mca-params.conf",
    "etc/params.conf",
    "etc/params.toml",
    "etc-orbit/params.conf",
    "etc-orbit/params.toml",
    "home/.openmpi/mca-params.conf",
    "home/.config/mca/params.conf",
    "home/.config/mca/params.toml",
    "home/.config/orbit/params.conf",
    "home/.config/orbit/params.toml",
    "open-mpi-tune.conf",
    "named-right.conf",
    "named-left.toml",
    "tune-right.toml",
    "tune-left.conf",
    "OMPI_MCA_",
    "MCA_",
    "ORBIT_",
    "command line",
    "ompi/openmpi-mca-params-override.conf",
    "etc/override.conf",
    "etc/override.toml",
    "etc-orbit/override.conf",
    "etc-orbit/override.toml",
];

/// Sets `name` to the place's own name, and returns how the source should display.
fn put(host: &Host, sources: &mut Sources, place: &str, name: &str) -> String {
    let (changed, shown) = match place {
        "runtime" => (
            sources.clone().default_value(name, place),
            "runtime default",
        ),
        "command line" => (sources.clone().command_line(name, place), "command line"),
        "MCA_" | "OMPI_MCA_" | "ORBIT_" => {
            let variable = format!("{place}{name}");
            *sources = sources.clone().environment([(&variable, place)]);
            return format!("environment ({variable})");
        }
        file => {
            return format!(
                "file ({}:2)",
                host.write(file, format!("\n{name} = \"{place}\"\n"))
                    .display()
            );
        }
    };
    *sources = changed;
    shown.to_owned()
}

#[test]
fn of_every_two_sources_the_higher_wins_under_either_name() {
    let registry = registry();
    let names = ["net_fast_label", "btl_fast_label"];
    for (index, low) in PLACES.iter().enumerate() {
        for high in &PLACES[index + 1..] {
            for (low_name, high_name) in names.iter().flat_map(|low| names.map(|high| (low, high)))
            {
                let host = Host::new();
                let empty = |name| host.write(name, "");
                let named = format!(
                    "{},{}",
                    empty("named-left.toml").display(),
                    empty("named-right.conf").display()
                );
                let mut sources = (host.sources().set("mca_compat", "ompi"))
                    .application("orbit")
                    .tune([empty("tune-left.conf"), empty("tune-right.toml")])
                    .environment([("MCA_param_files", named)])
                    .environment([(
                        "OMPI_MCA_mca_base_envar_file_prefix",
                        empty("open-mpi-tune.conf"),
                    )]);
                let expected = [
                    (*high, put(&host, &mut sources, high, high_name)),
                    (*low, put(&host, &mut sources, low, low_name)),
                    ("", "default".to_owned()),
                ];
                let params = sources.resolve(&registry).unwrap();
                let stack = params.entry(names[0]).unwrap().settings();
                assert_eq!(
                    Vec::from_iter(
                        stack.map(|setting| (setting.text(), setting.source().to_string()))
                    ),
                    expected
                );
                assert_eq!(params.get::<String>(names[0]).unwrap(), *high);
            }
        }
    }
}

#[test]
fn xdg_config_home_moves_the_users_files() {
    let host = Host::new();
    host.write("home/.config/mca/params.conf", "net = home");
    host.write("xdg/mca/params.conf", "net = xdg");
    let params = host
        .sources()
        .environment([("XDG_CONFIG_HOME", host.path("xdg"))])
        .resolve(&registry())
        .unwrap();
    assert_eq!(params.entry("net").unwrap().settings().count(), 2);
    assert_eq!(
        (params.text("net"), params.source("net").unwrap().layer()),
        (Some("xdg"), Layer::User)
    );
}

#[test]
fn a_missing_named_file_is_an_error() {
    let host = Host::new();
    let sources = host
        .sources()
        .tune([host.path("one.conf")])
        .environment([("MCA_PARAM_FILES", "~/two.toml")]);
    mentions(
        sources.resolve(&registry()).unwrap_err(),
        &["2 problems", "one.conf", "home/two.toml", "No such file"],
    );
}

#[test]
fn a_file_cannot_name_more_files() {
    let host = Host::new();
    host.write("etc/params.conf", "mca_param_files = more.conf");
    mentions(
        host.sources().resolve(&registry()).unwrap_err(),
        &["params.conf:1", "--tune"],
    );
}

#[test]
fn the_override_holds_and_tells_whoever_it_overrules() {
    let host = Host::new();
    host.write("etc/override.conf", "net_fast_lanes = 4");
    let params = host
        .sources()
        .environment([("MCA_param_files", "")])
        .set("net_fast_lanes", 8)
        .resolve(&registry())
        .unwrap();
    assert_eq!(params.get("net_fast_lanes"), Ok(4));
    mentions(
        &warnings(&params)[0],
        &["API call", "\"8\" is ignored", "override.conf:1"],
    );
    assert!(
        host.sources()
            .set("net_fast_lanes", 4)
            .resolve(&registry())
            .unwrap()
            .warnings()
            .is_empty()
    );
}

#[test]
fn two_values_in_one_source_warn() {
    let variables = [
        ("MCA_net_fast_label", "real"),
        ("MCA_btl_fast_label", "other"),
    ];
    let params = Sources::none()
        .environment(variables)
        .resolve(&registry())
        .unwrap();
    assert_eq!(params.text("net_fast_label"), Some("real"));
    mentions(
        &warnings(&params)[0],
        &["btl_fast_label = \"other\" is ignored"],
    );

    let params =
        crate::support::read("twice.toml", "net_fast_lanes = 3\n[net.fast]\nlanes = 4").unwrap();
    assert_eq!(params.get("net_fast_lanes"), Ok(4));
    mentions(&warnings(&params)[0], &["twice.toml:1", "twice.toml:3"]);
}

#[test]
fn all_errors_are_reported_together_even_overridden_ones() {
    let host = Host::new();
    host.write("etc/params.conf", "net_fast_lanes = many\nnonsense\n");
    let sources = host
        .sources()
        .environment([("MCA_net_fast_on", "perhaps")])
        .set("net_fast_lanes", 2)
        .set("net_fast_mod", "put");
    let error = sources.resolve(&registry()).unwrap_err();
    assert_eq!(error.problems().len(), 4, "{error}");
    mentions(
        error,
        &[
            "params.conf:1",
            "from 1 to 16",
            "params.conf:2",
            "environment",
            "perhaps",
            "net_fast_mode",
        ],
    );
}

#[test]
fn plugin_folders_are_split_and_expanded() {
    let sources =
        Sources::none().environment([("HOME", "/home/ash"), ("MCA_component_path", "/a:~/b,~/c")]);
    assert_eq!(
        sources
            .resolve(&registry())
            .unwrap()
            .text("mca_component_path"),
        Some("/a,/home/ash/b,/home/ash/c")
    );
}
