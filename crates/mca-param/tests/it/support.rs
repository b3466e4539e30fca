use std::fs;
use std::path::PathBuf;

use mca_param::{Error, Kind, Param, Params, Registry, Sources};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

/// A made-up framework with a parameter of every kind.
pub(crate) fn registry() -> Registry {
    let param = |name, kind, default| Param::new(name, kind, default, "");
    let mut registry = Registry::new();
    registry.add(
        "net",
        None,
        [
            param("", Kind::List, ""),
            param("nic_include", Kind::List, ""),
            param("nic_exclude", Kind::List, ""),
        ],
    );
    registry.expect("net", "ucx");
    registry.expect("net", "fast");
    let family = [("0", "auto"), ("4", "ipv6"), ("6", "ipv4")];
    registry.add(
        "net",
        Some("fast"),
        [
            param("on", Kind::Bool, "false"),
            param("maybe", Kind::TriState, "auto"),
            param("lanes", Kind::int(1..=16), "2")
                .job_wide()
                .deprecated("net_fast_rails"),
            param("priority", Kind::int(i64::MIN..=i64::MAX), "0"),
            param("block", Kind::size(0..=u64::MAX), "64k").job_wide(),
            param("ratio", Kind::float(0.0..=1.0), "0.5"),
            param("key", Kind::Text, "").secret(),
            param("pin", Kind::int(0..=9999), "0").secret(),
            param("wait", Kind::Duration, "30s"),
            param("rate", Kind::Bandwidth, "0"),
            param("mode", Kind::one_of(&["get", "put", "rkey_ptr"]), "get"),
            param("flags", Kind::any_of(&["a", "b", "c"]), ""),
            param("label", Kind::Text, "").synonym("btl_fast_label"),
            param("verbose", Kind::Verbosity, "0"),
            param("if_include", Kind::List, "").synonym("btl_fast_if_include"),
            param("family", Kind::one_of(&["auto", "ipv4", "ipv6"]), "auto")
                .synonym_with_values("btl_fast_disable_family", &family),
        ],
    );
    registry
}

pub(crate) fn set(name: &str, value: &str) -> Result<Params, Error> {
    Sources::none()
        .command_line(name, value)
        .resolve(&registry())
}

/// Resolves one file of this name and content.
pub(crate) fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Params, Error> {
    let host = Host::new();
    Sources::none()
        .tune([host.write(name, content)])
        .resolve(&registry())
}

pub(crate) fn values(params: &Params) -> Vec<(&str, &str)> {
    params
        .iter()
        .map(|entry| (entry.name(), entry.text()))
        .collect()
}

pub(crate) fn warnings(params: &Params) -> Vec<String> {
    params.warnings().iter().map(ToString::to_string).collect()
}

#[track_caller]
pub(crate) fn mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

pub(crate) fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..Config::default()
    }
}

/// A folder with `etc` for our system files, `ompi` for Open MPI's, and `home`.
pub(crate) struct Host(TempDir);

impl Host {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub(crate) fn sources(&self) -> Sources {
        let folders = [
            ("MCA_SYSCONFDIR", "etc"),
            ("ORBIT_SYSCONFDIR", "etc-orbit"),
            ("OPAL_SYSCONFDIR", "ompi"),
            ("HOME", "home"),
        ];
        Sources::standard()
            .environment(folders.map(|(variable, folder)| (variable, self.path(folder))))
    }
}
