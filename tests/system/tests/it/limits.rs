//! Jobs whose processes may not have all that they need.

use mca_system::{Order, Outcome, all};

use crate::local;

fn too_few_descriptors_for_an_all_to_all(transport: &str) {
    // Ranks would inherit the descriptors that other tests' libraries leave open.
    if !mca_testkit::is_alone() {
        return;
    }
    let limit = if transport == "tcp" { 20 } else { 26 };
    let line = format!("ulimit -n {limit} && exec \"$@\"");
    let mut ranks = local(transport).under(&["sh", "-c", &line, "sh"]).job(16);
    let order = |rank| Order::exchange((0..16).filter(|&peer| peer != rank), &[8]);
    let outcomes = all::<Outcome>(&mut ranks, order).into_iter();
    let failures: Vec<_> = outcomes.flat_map(|it| it.failures).collect();
    assert!(!failures.is_empty());
    for failure in failures {
        assert!(failure.text.contains("`ulimit -n`"), "{}", failure.text);
    }
}

crate::on_tcp_and_shm!(too_few_descriptors_for_an_all_to_all);
