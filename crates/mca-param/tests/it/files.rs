use std::fs::File;

use mca_param::Sources;
use proptest::prelude::*;

use crate::support::{Host, mentions, read, registry, seeded, values, warnings};

const SAMPLES: [(&str, &str); 2] = [
    ("a.toml", include_str!("../frozen/format-1.toml")),
    ("a.conf", include_str!("../frozen/format-1.conf")),
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn format_1_is_read_as_it_always_was() {
    for ((name, text), lines) in SAMPLES.into_iter().zip([[3, 4, 15], [3, 6, 15]]) {
        let params = read(name, text).unwrap();
        assert_eq!(warnings(&params), [""; 0]);
        let set = params
            .iter()
            .filter(|entry| entry.is_set())
            .map(|entry| format!("{}={}", entry.name(), entry.text()));
        assert_eq!(
            Vec::from_iter(set).join(" "),
            "net=^old net_fast_block=1536 net_fast_flags=a,b net_fast_if_include=eth0,fd00::/8 net_fast_label=1.10 \
             net_fast_lanes=4 net_fast_maybe=auto net_fast_mode=put net_fast_on=true net_fast_rate=100Gb/s net_fast_wait=250ms"
        );
        assert_eq!(
            ["net", "net_fast_lanes", "net_fast_if_include"].map(|name| params
                .source(name)
                .unwrap()
                .line()
                .unwrap()),
            lines
        );
    }
}

#[test]
fn a_later_format_is_refused_for_that_reason_alone() {
    for name in ["a.toml", "a.conf"] {
        let error = read(name, "mca_format = 2\nnet_fast_lanes = 99\n").unwrap_err();
        assert_eq!(error.problems().len(), 1);
        mentions(error, &[":1", "format 1"]);
    }
}

#[test]
fn however_a_file_is_saved_the_values_and_lines_are_the_same() {
    for (name, text) in SAMPLES {
        let clean = read(name, text).unwrap();
        for saved in [
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('\n', " \t\n").into_bytes(),
            text.replace(" = ", "\t=\t").into_bytes(),
            text.replace("net_fast", "NET-Fast").into_bytes(),
            text.trim_end().into(),
            format!("\u{feff}{text}").into_bytes(),
            format!("# réseau 网络 {text}").into_bytes(),
            [b"# r\xe9seau ", text.as_bytes()].concat(),
            utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        ] {
            let params = read(name, &saved).unwrap();
            assert_eq!(values(&params), values(&clean));
            assert!(
                params
                    .iter()
                    .zip(clean.iter())
                    .all(|(a, b)| a.source().line() == b.source().line())
            );
        }
    }
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    for (name, content, cause) in [
        ("a.conf", &b"net"[..], "NAME = VALUE"),
        ("a.conf", b"net fast", "NAME = VALUE"),
        ("a.conf", b"export net=fast", "NAME = VALUE"),
        ("a.conf", b"[net]", ".toml"),
        ("a.conf", b"--mca net", "--mca NAME VALUE"),
        ("a.conf", b"--mca net --mca net_fast_on", "--mca NAME VALUE"),
        ("a.conf", b"--mca net a b", "NAME = VALUE"),
        ("a.conf", b"net = \"fast", "never closed"),
        ("a.conf", b"net = \"a\",\"b\"", "closing quote"),
        ("a.conf", "net = “fast”".as_bytes(), "curly quotes"),
        ("a.conf", b"/* net = fast", "never closed"),
        ("a.conf", b"net_fast_label = caf\xe9", "UTF-8"),
        ("a.toml", b"net = fast", "not valid TOML"),
        ("a.toml", b"net = tcp", "put text in quotes"),
        ("a.toml", b"net = ib0", "put text in quotes"),
        (
            "a.toml",
            b"x = { net = 1, net.fast.on = 1 }",
            "write flat names",
        ),
        ("a.toml", "net =\u{a0}1".as_bytes(), "no-break space"),
        ("a.toml", b"net = [[1]]", "plain values"),
    ] {
        mentions(
            read(name, [b"# first\n", content].concat()).unwrap_err(),
            &[&format!("{name}:2)"), cause],
        );
    }
    for name in ["a.conf", "a.toml"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let unmarked = utf16("# first\nnet = \"fast\"\n", order);
            let error = read(name, unmarked).unwrap_err();
            mentions(error, &["UTF-16", "save it as UTF-8"]);
        }
    }
}

#[test]
fn only_a_comment_after_a_blank_ends_a_value() {
    for (line, value) in [
        ("a#b", "a#b"),
        ("a b # c", "a b"),
        ("'a # b' # c", "a # b"),
        ("a=b // c", "a=b"),
        ("//host/share", "//host/share"),
        ("# c", ""),
    ] {
        let params = read("a.conf", format!("net_fast_label = {line}")).unwrap();
        assert_eq!(params.text("net_fast_label"), Some(value));
    }
}

#[test]
fn a_tables_own_value_has_the_empty_key() {
    let params = read("a.toml", "[net]\n\"\" = \"fast\"\nfast.lanes = 3").unwrap();
    assert_eq!(
        (params.text("net"), params.text("net_fast_lanes")),
        (Some("fast"), Some("3"))
    );
}

#[test]
fn oversized_and_endless_files_are_refused_unread() {
    let host = Host::new();
    let huge = host.path("huge.conf");
    File::create(&huge).unwrap().set_len(1 << 36).unwrap();
    for (path, cause) in [
        (huge, "limit of 1 MiB"),
        ("/dev/zero".into(), "not a regular file"),
        (host.path(""), "not a regular file"),
    ] {
        mentions(
            Sources::none()
                .tune([path])
                .resolve(&registry())
                .unwrap_err(),
            &[cause],
        );
    }
}

#[test]
fn a_file_of_unknown_names_gives_a_bounded_report() {
    let text: String = (0..5000).map(|number| format!("k{number} = 1\n")).collect();
    let warnings = warnings(&read("a.conf", text).unwrap());
    assert_eq!(warnings.len(), 201);
    mentions(&warnings[200], &["4800 more"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_read_or_refused_with_a_line(text in "(net|_fast_on|--mca|-x| |=|\"|'|#|/\\*|\\*/|//|\\[|\\]|é|\n|\r|1){0,12}") {
        for name in ["a.conf", "a.toml"] {
            if let Err(error) = read(name, &text) {
                prop_assert!(error.problems().iter().all(|problem| problem.source().unwrap().line().is_some()), "{}", error);
            }
        }
    }
}
