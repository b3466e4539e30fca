use std::time::Duration;

use mca_param::{Kind, Param, Registry, Sources};
use proptest::prelude::*;

use crate::support::{mentions, registry, seeded, set};

#[test]
fn every_spelling_gives_its_canonical_value() {
    for (name, spellings, canonical) in [
        ("on", &["TRUE", "on", "Yes", " 1 ", "enabled"][..], "true"),
        ("on", &["False", "OFF", "n", "0"], "false"),
        ("maybe", &["", "AUTO", "-1"], "auto"),
        ("priority", &["16", "+16", "0x10"], "16"),
        ("priority", &["-2k", "-2048"], "-2048"),
        (
            "block",
            &["4MiB", "4m", "4 MB", "4096k", "4194304", "0x400000"],
            "4MiB",
        ),
        ("block", &["1.5k"], "1536"),
        ("wait", &["1.5s", "1500 ms", "1500MS"], "1500ms"),
        ("wait", &["2min", "2m"], "120s"),
        (
            "rate",
            &["100Gb/s", "100Gbps", "100G", "100gbit/s", "12.5GB/s"],
            "100Gb/s",
        ),
        ("mode", &["RKEY-PTR"], "rkey_ptr"),
        ("flags", &["c, A,a,"], "a,c"),
        ("verbose", &["max", "1000"], "100"),
        ("label", &["010"], "010"),
        ("label", &["[::1]"], "[::1]"),
    ] {
        let name = format!("net_fast_{name}");
        for spelling in spellings {
            assert_eq!(
                set(&name, spelling).unwrap().text(&name),
                Some(canonical),
                "{name} = {spelling}"
            );
        }
    }
}

#[test]
fn no_text_is_half_read() {
    for (name, spellings, allowed) in [
        ("on", &["", "2", "tru", "0x1"][..], "true or false"),
        (
            "lanes",
            &["abc", "", "12abc", "0", "17", "1.5", "4 4", "3 # c"],
            "from 1 to 16",
        ),
        ("lanes", &["010"], "octal"),
        (
            "priority",
            &["9223372036854775808", "--1", "1.000", "1,000", "0x"],
            "whole number",
        ),
        (
            "block",
            &["-1", "1.0001k", "4kk", "k", "1i", "99999999999T", "1.2.3k"],
            "size",
        ),
        ("wait", &["30", "1 day", "-1s"], "unit"),
        ("rate", &["100", "100GBPS", "100/s", "fast"], "unit"),
        ("mode", &["", "0", "get,put"], "one of get, put, rkey_ptr"),
        ("flags", &["a,d"], "any of a, b, c"),
        ("if_include", &[&"a,".repeat(5000)], "8 KiB"),
        ("label", &["two\nlines"], "line of text"),
    ] {
        let name = format!("net_fast_{name}");
        for spelling in spellings {
            let error = set(&name, spelling)
                .err()
                .unwrap_or_else(|| panic!("{name} took {spelling:?}"));
            mentions(error, &["command line", &name, allowed]);
        }
    }
}

#[test]
fn values_come_out_as_rust_types() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Mode {
        Get,
        Put,
    }
    let params = set("net_fast_wait", "1.25s").unwrap();
    assert_eq!(params.get("net_fast_wait"), Ok(Duration::from_millis(1250)));
    assert_eq!(params.get("net_fast_on"), Ok(false));
    assert_eq!(params.get("net_fast_maybe"), Ok(None::<bool>));
    assert_eq!(
        set("net_fast_maybe", "no").unwrap().get("net_fast_maybe"),
        Ok(Some(false))
    );
    assert_eq!(params.get("NET-FAST-LANES"), Ok(2u8));
    assert_eq!(params.get("net_fast_block"), Ok(65536usize));
    assert_eq!(params.get("net_fast_mode"), Ok(Mode::Get));
    assert_eq!(params.get("net"), Ok(Vec::<String>::new()));
    mentions(
        params.get::<u8>("net_fast_block").unwrap_err(),
        &["net_fast_block", "does not fit"],
    );
    mentions(
        params.get::<u8>("net_none").unwrap_err(),
        &["no parameter net_none"],
    );
}

#[test]
fn a_higher_list_replaces_a_lower_one_whole() {
    let sources = Sources::none().default_value("net", "a,b").set("net", "c");
    assert_eq!(
        sources.resolve(&registry()).unwrap().get("net"),
        Ok(vec!["c".to_owned()])
    );
}

#[test]
fn job_wide_values_compare_equal_however_they_are_spelt() {
    let (one, other) = (
        set("net_fast_block", "1m").unwrap(),
        set("net_fast_block", "1048576").unwrap(),
    );
    assert_eq!(
        Vec::from_iter(one.job_wide()),
        [("net_fast_block", "1MiB"), ("net_fast_lanes", "2")]
    );
    assert!(one.job_wide().eq(other.job_wide()));
}

#[test]
fn a_faulty_default_is_an_error() {
    let mut registry = Registry::new();
    registry.add(
        "net",
        None,
        [Param::new("wait", Kind::Duration, "soon", "")],
    );
    mentions(
        Sources::none().resolve(&registry).unwrap_err(),
        &["default", "net_wait", "soon"],
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn canonical_text_parses_back(text in "-?[0-9]{1,12}(\\.[0-9]{1,3})? ?(|k|M|GiB|ms|s|h|Gb/s|MB/s)|\\PC{0,8}") {
        for name in ["net_fast_priority", "net_fast_block", "net_fast_wait", "net_fast_rate", "net_fast_if_include"] {
            if let Ok(first) = set(name, &text) {
                let second = set(name, first.text(name).unwrap()).unwrap();
                prop_assert_eq!(first.text(name), second.text(name));
            }
        }
    }

    #[test]
    fn a_size_is_its_number_times_its_unit(number in 1u64..1 << 20, power in 0usize..5) {
        let params = set("net_fast_block", &format!("{number}{}", ["", "k", "M", "GiB", "tb"][power])).unwrap();
        prop_assert_eq!(params.get("net_fast_block"), Ok(number << (10 * power)));
    }
}

#[test]
fn a_float_is_finite_and_in_range() {
    for (text, value, canonical) in [
        ("0.25", 0.25, "0.25"),
        ("1", 1.0, "1.0"),
        ("1e-3", 0.001, "0.001"),
        ("-0", 0.0, "0.0"),
    ] {
        let params = set("net_fast_ratio", text).unwrap();
        assert_eq!(params.get("net_fast_ratio"), Ok(value));
        assert_eq!(params.text("net_fast_ratio"), Some(canonical));
    }
    for text in ["1.5", "-0.1", "NaN", "inf", "0,5", "half", ""] {
        mentions(
            set("net_fast_ratio", text).unwrap_err(),
            &["such as 0.5, from 0 to 1"],
        );
    }
}
