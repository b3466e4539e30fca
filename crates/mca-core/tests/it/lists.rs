//! The list grammar, and how lists from different sources combine.

use mca_core::param::{Kind, Param, Registry, Sources};
use mca_core::{Filter, ListError, Subject};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::world::assert_says;

/// Resolves the site's file, the user's variables (`name=value`, space-separated) and the override file.
fn params(site: &str, user: &str, locked: &str) -> mca_core::param::Params {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("params.conf"), site).unwrap();
    std::fs::write(folder.path().join("override.conf"), locked).unwrap();
    let mut registry = Registry::new();
    registry.add(
        "x",
        None,
        ["", "include", "exclude"].map(|name| Param::new(name, Kind::List, "", "")),
    );
    let variables = user
        .split(' ')
        .filter_map(|setting| setting.split_once('='));
    let sources = Sources::none().environment([("MCA_SYSCONFDIR", folder.path())]);
    sources
        .environment(variables.map(|(name, value)| (format!("MCA_{name}"), value)))
        .resolve(&registry)
        .unwrap()
}

fn pair(site: &str, user: &str, locked: &str) -> Result<Filter, ListError> {
    Filter::from_pair(&params(site, user, locked), "x")
}

fn port(name: &str, address: &str) -> Subject {
    Subject::new([name]).addresses([address.parse().unwrap()])
}

fn ports() -> [Subject; 2] {
    [port("eth0", "10.20.0.1"), port("eth1", "10.21.0.1")]
}

fn allowed<const N: usize>(filter: &Filter, subjects: &[Subject; N]) -> [bool; N] {
    subjects
        .each_ref()
        .map(|subject| filter.judge(subject).is_allowed())
}

#[test]
fn a_higher_exclude_narrows_a_lower_include() {
    let filter = pair("x_include = 10.20.0.0/15", "x_exclude=eth1", "").unwrap();
    assert_eq!(allowed(&filter, &ports()), [true, false]);
    assert_eq!(filter.review(&ports()), Ok(Default::default()));
    assert!(filter.judge(&ports()[0]).is_included());
    assert_eq!(filter.judge(&ports()[1]).term(), Some("eth1"));
}

#[test]
fn a_higher_include_replaces_a_lower_exclude_with_a_note() {
    let filter = pair("\nx_exclude = eth1", "x_include=eth1", "").unwrap();
    assert_eq!(allowed(&filter, &ports()), [false, true]);
    let review = filter.review(&ports()).unwrap();
    assert!(review.warnings.is_empty());
    assert_says(
        &review.notes[0],
        &["environment", "params.conf:2", "allows eth1"],
    );
}

#[test]
fn the_overrides_exclude_always_holds_and_both_sources_are_cited() {
    let filter = pair("", "x_include=eth1", "x_exclude = eth1").unwrap();
    assert_eq!(allowed(&filter, &ports()), [false, false]);
    assert_says(
        filter.review(&ports()).unwrap_err(),
        &["environment", "override.conf:1"],
    );
    assert_says(
        filter.judge(&ports()[1]),
        &["environment", "override.conf:1"],
    );

    let filter = pair("", "x_include=eth*", "x_exclude = eth1").unwrap();
    assert_eq!(allowed(&filter, &ports()), [true, false]);
    assert_says(
        &filter.review(&ports()).unwrap().warnings[0],
        &["eth1", "override.conf:1"],
    );
}

#[test]
fn include_and_exclude_from_one_source_is_an_error() {
    assert_says(
        pair("x_include = a\nx_exclude = b", "", "").unwrap_err(),
        &["params.conf:1", "params.conf:2"],
    );
    assert!(matches!(
        pair("", "x_include=a x_exclude=b", ""),
        Err(ListError::Invalid(_))
    ));
    assert!(pair("", "x_include=a x_exclude=", "").is_ok());
}

#[test]
fn one_parameter_follows_the_same_rules_across_sources() {
    let subjects = ["a", "b", "c"].map(|name| Subject::new([name]));
    for (site, user, locked, expected) in [
        ("", "x=^", "", [true, true, true]),
        ("", "x=B,a", "", [true, true, false]),
        ("", "x=^a,b", "", [false, false, true]),
        ("x = a,b", "x=^b", "", [true, false, false]),
        ("x = ^b", "x=b", "", [false, true, false]),
        ("x = ^b", "x=^c", "", [true, false, false]),
        ("x = ^b", "x=", "", [true, true, true]),
        ("x = ^a", "x=^c", "x = ^b", [false, false, false]),
        ("x = a", "x=", "", [true, true, true]),
        ("", "x=a,b", "x = ^b", [true, false, false]),
        ("", "x=a", "x = c", [false, false, true]),
        ("x = a\nx = ^b", "", "", [true, false, true]),
    ] {
        let filter = Filter::from_list(&params(site, user, locked), "x").unwrap();
        assert_eq!(
            allowed(&filter, &subjects),
            expected,
            "{site:?} {user:?} {locked:?}"
        );
    }
    for list in ["x=a,^b", "x=^a,^b"] {
        assert_says(
            Filter::from_list(&params("", list, ""), "x").unwrap_err(),
            &["environment", "at the start"],
        );
    }
}

#[test]
fn layered_names_match_by_layer_and_never_by_prefix() {
    let providers =
        ["tcp", "tcp;ofi_rxm", "verbs;ofi_rxm", "tcpz"].map(|name| Subject::new([name]));
    for (list, expected) in [
        ("x_include=tcp", [true, true, false, false]),
        ("x_include=tcp;ofi_rxm", [false, true, false, false]),
        ("x_exclude=ofi_rxm", [true, false, false, true]),
        ("x_include=tcp?", [false, false, false, true]),
    ] {
        assert_eq!(
            allowed(&pair("", list, "").unwrap(), &providers),
            expected,
            "{list}"
        );
    }
}

#[test]
fn a_port_answers_to_each_of_its_names_and_subnets() {
    let ib = Subject::new(["mlx5_0:1", "ib0"])
        .addresses(["10.50.0.1", "fd00:50::1"].map(|text| text.parse().unwrap()));
    for term in [
        "ib0",
        "mlx5_0:1",
        "mlx5_*",
        "10.50.0.1",
        "10.50.9.9/16",
        "0.0.0.0/0",
        "fd00::/8",
    ] {
        assert!(
            pair("", &format!("x_include={term}"), "")
                .unwrap()
                .judge(&ib)
                .is_included(),
            "{term}"
        );
    }
    for term in ["ib", "mlx5_0:10", "10.50.0.2", "10.51.0.0/16", "fe80::/10"] {
        assert!(
            !pair("", &format!("x_include={term}"), "")
                .unwrap()
                .judge(&ib)
                .is_allowed(),
            "{term}"
        );
    }
}

#[test]
fn a_term_that_could_never_match_is_refused_with_its_source() {
    for term in [
        "10.0.0.0/33",
        "10.0.0/8",
        "10.20.*",
        "fd00::/129",
        "fd00::g",
        "eth0/24",
        "eth[0-1]",
        "eth0 eth1",
        "^eth0",
        "=eth0",
    ] {
        let error = pair(&format!("x_exclude = lo,{term}"), "", "").unwrap_err();
        assert!(matches!(error, ListError::Invalid(_)));
        assert_says(error, &[term, "params.conf:1"]);
    }
}

#[test]
fn terms_that_match_nothing_are_reported_with_what_exists() {
    let filter = pair("", "x_include=eth0,rd9", "").unwrap();
    assert_eq!(filter.unmatched(&ports()), ["rd9"]);
    assert_says(
        &filter.review(&ports()).unwrap().warnings[0],
        &["`rd9`", "eth1 (10.21.0.1)"],
    );

    let error = pair("", "x_include=rd9", "")
        .unwrap()
        .review(&ports())
        .unwrap_err();
    assert!(matches!(error, ListError::Unmatched(_)));
    assert_says(error, &["rd9", "environment", "eth0"]);

    let review = pair("", "x_exclude=docker0,ETH1", "")
        .unwrap()
        .review(&ports())
        .unwrap();
    assert_eq!(review.warnings.len(), 1);
    assert_says(&review.warnings[0], &["did you mean eth1?"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Config::default() })]

    #[test]
    fn include_and_exclude_of_one_list_are_opposites(list in "[ab*?]{1,3}(,[ab*?]{1,3}){0,2}", name in "[ab]{1,3}(;[ab]{1,2})?") {
        let subject = Subject::new([name]);
        let judge = |side: &str| pair("", &format!("x_{side}={list}"), "").unwrap().judge(&subject).is_allowed();
        prop_assert_ne!(judge("include"), judge("exclude"));
    }

    #[test]
    fn a_subnet_matches_exactly_the_addresses_with_its_prefix(base: u32, flipped in 0..32u32, length in 0..=32u32) {
        let filter = pair("", &format!("x_include={}/{length}", std::net::Ipv4Addr::from(base)), "").unwrap();
        let other = std::net::Ipv4Addr::from(base ^ (1 << (31 - flipped)));
        prop_assert_eq!(filter.judge(&port("eth0", &other.to_string())).is_allowed(), flipped >= length);
    }
}
