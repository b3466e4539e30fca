//! A runtime's own variables and folders.

use std::path::Path;

use mca_param::{Layer, PlaceState, Sources};

use crate::support::{Host, mentions, registry, warnings};

fn orbit(variables: &[(&str, &str)]) -> Sources {
    let sources = Sources::none().application("orbit");
    sources.environment(variables.iter().copied())
}

#[test]
fn its_other_variables_are_left_alone_even_under_strict() {
    let own = "LOG TOKEN HOME PORT DEBUG VERBOSE CONFIG PATH NEW NET_PORT NET_LISTEN_ADDRESS FAST_PATH PARAMS";
    let own: Vec<_> = own.split(' ').map(|name| format!("ORBIT_{name}")).collect();
    let sources = orbit(&[("ORBIT_STRICT", "1")]).environment(own.iter().map(|name| (name, "x")));
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(params.get("mca_strict"), Ok(true));
    assert_eq!(params.inactive(), []);
}

#[test]
fn a_near_miss_warns_with_its_variable() {
    for (variable, meant) in [
        ("ORBIT_NET_NIC_INCLUD", "net_nic_include"),
        ("ORBIT_net_fast_include", "net_fast_if_include"),
        ("ORBIT_NET_FAST_LANE", "net_fast_lanes"),
        ("ORBIT_STRIKT", "strict"),
    ] {
        let params = orbit(&[(variable, "1")]).resolve(&registry()).unwrap();
        mentions(&warnings(&params)[0], &[variable, meant]);
    }
}

#[test]
fn messages_name_its_listing_command() {
    let sources = orbit(&[]).command_line("zzzzzzzzzzzz", 1);
    let said = |sources: &Sources| warnings(&sources.resolve(&registry()).unwrap()).concat();
    mentions(said(&sources), &["`orbit-info --all`"]);
    mentions(
        said(&sources.info_command("orbit info")),
        &["`orbit info --all`"],
    );
}

#[test]
fn a_dash_in_its_name_is_an_underscore_in_its_variables() {
    let sources = orbit(&[("LOW_ORBIT_NET", "fast")]).application("low-orbit");
    let params = sources.resolve(&registry()).unwrap();
    assert_eq!(
        params.source("net").unwrap().variable(),
        Some("LOW_ORBIT_NET")
    );
}

#[test]
fn a_name_that_is_no_folder_or_prefix_is_refused() {
    for name in ["", "../etc", "a b", "9lives", "mca-net"] {
        let error = Sources::none().application(name).resolve(&registry());
        mentions(error.unwrap_err(), &["cannot name an application"]);
    }
}

#[test]
fn every_place_is_listed_in_rank_even_if_a_file_is_wrong() {
    let host = Host::new();
    host.write("etc/params.conf", "not a setting");
    host.write("home/.config/orbit/params.toml/inside", "");
    let places = host.sources().application("orbit").places();
    let seen = places
        .iter()
        .filter(|place| place.state != PlaceState::Absent);
    let seen = seen.map(|place| {
        let path = place.path.strip_prefix(host.path("")).unwrap();
        format!("{} {}", path.display(), place.state)
    });
    assert_eq!(
        Vec::from_iter(seen),
        [
            "etc read",
            "etc/params.conf read",
            "home/.config/orbit read",
            "home/.config/orbit/params.toml unreadable"
        ]
    );
    assert_eq!(places.len(), 16);

    let standard = Sources::standard()
        .environment([("A", "b")])
        .application("orbit");
    let highest = standard.places().pop().unwrap();
    assert_eq!(
        (highest.layer, &*highest.path),
        (Layer::Override, Path::new("/etc/orbit/override.toml"))
    );
}
