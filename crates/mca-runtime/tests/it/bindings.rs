//! The ranks that a launcher would start on a machine.

use mca_runtime::{Context, MapBy, Snapshot, Sources};

/// Two packages with a GPU each, in a cgroup that allows these CPUs.
fn context(allowed: &str) -> Context {
    let halves = r#"[{"id": 0, "cpus": "0-15"}, {"id": 1, "cpus": "16-31"}]"#;
    let text = format!(
        r#"{{"version": 1, "process": {{"allowed_cpus": "{allowed}"}}, "machine": {{
            "cpus": "0-31", "packages": {halves},
            "gpus": [{{"location": {{"pci": "0000:20:00.0"}}}}, {{"location": {{"pci": "0000:10:00.0"}}}}]
        }}}}"#
    );
    let builder = Context::builder().sources(Sources::none());
    builder
        .snapshot(Snapshot::parse(&text).unwrap())
        .build()
        .unwrap()
}

fn cpus(allowed: &str, map_by: MapBy) -> Vec<String> {
    let ranks = context(allowed).bindings(map_by, 3).unwrap();
    ranks.iter().map(|rank| rank.cpus.to_string()).collect()
}

#[test]
fn mappings_deal_ranks_out_in_turn() {
    assert_eq!(cpus("", MapBy::Core), ["0", "1", "2"]);
    assert_eq!(cpus("", MapBy::Package), ["0-15", "16-31", "0-15"]);
    assert_eq!(cpus("", MapBy::None), ["", "", ""]);
    let ranks = context("").bindings(MapBy::Gpu, 3).unwrap();
    assert_eq!(ranks[2].gpu, "10:00.0".parse().ok());
}

#[test]
fn only_allowed_cpus_are_dealt_out() {
    assert_eq!(cpus("20-21", MapBy::Core), ["20", "21", "20"]);
}

#[test]
fn a_count_out_of_range_and_a_unit_that_the_machine_lacks_are_refused() {
    for (map_by, ranks, cause) in [
        (MapBy::Core, 0, "1 to 4096"),
        (MapBy::Core, 4097, "1 to 4096"),
        (MapBy::Numa, 1, "numa: the machine lists none"),
    ] {
        let error = context("").bindings(map_by, ranks).unwrap_err();
        assert!(
            error.is_usage() && error.to_string().contains(cause),
            "{error}"
        );
    }
}
