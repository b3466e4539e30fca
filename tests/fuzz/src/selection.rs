//! Replayed machines, and selection on them. Providers only predict, so no library is loaded.

use std::hint::black_box;
use std::sync::LazyLock;

use mca_runtime::machine::Launch;
use mca_runtime::{Context, Error, MapBy, Snapshot, Sources};
use mca_testkit::machines;

pub(crate) const EXAMPLE_JSON: &str = include_str!("../../../config/example-machine.json");

/// The example machine, with the default parameters.
pub(crate) static EXAMPLE: LazyLock<Context> = LazyLock::new(|| {
    let snapshot = Snapshot::parse(EXAMPLE_JSON).expect("the example loads");
    replay(snapshot).expect("the example can be replayed")
});

/// A context that logs nothing, and reads neither files nor variables.
pub(crate) fn replay(snapshot: Snapshot) -> Result<Context, Error> {
    Context::builder()
        .sources(Sources::none())
        .launch(Launch::default())
        .set("transport_base_verbose", -1)
        .snapshot(snapshot)
        .build()
}

/// A context for each of the made-up machines.
pub(crate) fn made_up() -> impl Iterator<Item = Context> {
    machines::ALL.into_iter().map(|(_, xml)| {
        let snapshot = Snapshot::parse(&xml()).expect("a made-up machine loads");
        replay(snapshot).expect("a made-up machine can be replayed")
    })
}

/// The value, if there is one. An error is put into words, since that quotes the input.
pub(crate) fn worded<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|error| black_box(error.to_string())).ok()
}

/// Loads a machine file and chooses on it in every way. Says whether it loaded.
pub(crate) fn load_and_choose(text: &str) -> bool {
    let Some(snapshot) = worded(Snapshot::parse(text)) else {
        return false;
    };
    Snapshot::parse(&snapshot.to_json()).expect("what has loaded can be written and loaded again");
    let hosts = [snapshot.clone(), snapshot.clone()];
    let Some(context) = worded(replay(snapshot)) else {
        return false;
    };
    worded(context.choose());
    worded(context.choose_on_one_host());
    worded(context.choose_ip());
    for map_by in [MapBy::Core, MapBy::Numa, MapBy::Package, MapBy::Gpu] {
        let ranks = context.bindings(map_by, 3);
        worded(ranks.and_then(|ranks| context.plan(&ranks)));
    }
    worded(context.check(&hosts));
    black_box(context.introduction().to_bytes());
    true
}
