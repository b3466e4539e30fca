use mca_param::{Kind, Param, Registry, Sources};

use crate::support::{Host, mentions, registry, set, warnings};

#[test]
fn mistyped_names_are_reported_and_an_absent_plugins_are_inactive() {
    let host = Host::new();
    host.write("etc/params.conf", "MCA_net = fast\nnet_ucx_tls = rc\n");
    let sources = host
        .sources()
        .environment([("MCA_net_fast_if_inclde", "eth1")]);
    let params = sources.resolve(&registry()).unwrap();
    let [in_file, in_environment] = &warnings(&params)[..] else {
        panic!("{:?}", params.warnings())
    };
    mentions(in_file, &["params.conf:1", "MCA_net", "did you mean net?"]);
    mentions(
        in_environment,
        &["environment", "did you mean net_fast_if_include?"],
    );
    let [inactive] = params.inactive() else {
        panic!("{:?}", params.inactive())
    };
    assert_eq!(
        (inactive.name(), inactive.text(), inactive.source().line()),
        ("net_ucx_tls", "rc", Some(2))
    );

    let strict = sources.environment([("MCA_STRICT", "on")]);
    let error = strict.resolve(&registry()).unwrap_err();
    assert_eq!(error.problems().len(), 2, "{error}");
    mentions(error, &["mca_strict", "net_fast_if_inclde"]);
    assert!(
        strict
            .resolve_lenient(&registry())
            .unwrap()
            .warnings()
            .is_empty()
    );
}

#[test]
fn a_slip_anywhere_in_a_name_finds_the_name() {
    for (typed, meant) in [
        ("nte_fast_lanes", "net_fast_lanes"),
        ("net_fsat_lanes", "net_fast_lanes"),
        ("net_fast_lane", "net_fast_lanes"),
        ("net_fastif_include", "net_fast_if_include"),
        ("net_nic_inclde", "net_nic_include"),
        ("net_nics_include", "net_nic_include"),
        ("net_fast_include", "net_fast_if_include"),
        ("net_lanes", "net_fast_lanes"),
        ("net_device_include", "net_nic_include"),
        ("fast_lanes", "net_fast_lanes"),
        ("btl_fast_if_includ", "btl_fast_if_include"),
        ("net_fast_rail", "net_fast_lanes"),
    ] {
        let warnings = warnings(&set(typed, "1").unwrap());
        mentions(
            warnings.concat(),
            &[typed, &format!("did you mean {meant}?")],
        );
    }
    mentions(
        &warnings(&set("zebra", "1").unwrap())[0],
        &["mca-info --all"],
    );
}

#[test]
fn a_component_that_nobody_has_heard_of_is_inactive_but_never_silent() {
    let params = set("net_foo_bar", "1").unwrap();
    assert_eq!(params.inactive().len(), 1);
    mentions(
        warnings(&params).concat(),
        &["net_foo_bar", "no net component foo"],
    );

    let strict = Sources::none().set("mca_strict", true);
    let resolve = |name| strict.clone().set(name, 1).resolve(&registry());
    assert!(resolve("net_foo_bar").is_err());
    assert!(resolve("net_fast_bar").is_err());
    assert!(resolve("net_ucx_bar").is_ok());
}

#[test]
fn a_deprecated_name_works_and_warns() {
    let params = Sources::none()
        .environment([("MCA_NET_FAST_RAILS", "5")])
        .resolve(&registry())
        .unwrap();
    assert_eq!(params.get("net_fast_lanes"), Ok(5));
    assert_eq!(
        warnings(&params),
        ["environment (MCA_NET_FAST_RAILS): net_fast_rails is deprecated; use net_fast_lanes"]
    );
}

#[test]
fn a_synonym_may_have_its_own_values() {
    assert_eq!(
        set("btl_fast_disable_family", "4")
            .unwrap()
            .text("net_fast_family"),
        Some("ipv6")
    );
    mentions(
        set("btl_fast_disable_family", "5").unwrap_err(),
        &["synonym of net_fast_family", "one of 0, 4, 6"],
    );
}

#[test]
fn a_name_claimed_twice_is_the_same_error_in_either_order() {
    let error = |order: [&str; 2]| {
        let mut registry = Registry::new();
        for component in order {
            registry.add(
                "net",
                Some(component),
                [Param::new("x", Kind::Text, "", "").synonym("shared_x")],
            );
        }
        Sources::none().resolve(&registry).unwrap_err()
    };
    assert_eq!(error(["a", "b"]), error(["b", "a"]));
    mentions(error(["a", "b"]), &["shared_x", "net_a_x", "net_b_x"]);
    mentions(error(["a", "a"]), &["net_a_x is declared twice"]);
}

#[test]
fn an_unknown_name_in_source_code_is_an_error() {
    type Give = fn(&str) -> Sources;
    let ways: [(Give, &str); 2] = [
        (|name| Sources::none().set(name, 1), "API call: "),
        (
            |name| Sources::none().default_value(name, 1),
            "runtime default: ",
        ),
    ];
    for (give, source) in ways {
        for (name, remedy) in [
            ("net_fast_lane", "did you mean net_fast_lanes?"),
            ("net_fsat_lanes", "did you mean net_fast_lanes?"),
            ("net_foo_bar", "no net component foo"),
        ] {
            let error = give(name).resolve(&registry()).unwrap_err();
            mentions(error, &[source, name, remedy]);
        }
        let absent = give("net_ucx_tls").resolve(&registry()).unwrap();
        assert_eq!((absent.inactive().len(), absent.warnings()), (1, &[][..]));
    }
}
