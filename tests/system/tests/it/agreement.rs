//! A job that cannot work fails at its start, with one error on every rank.

use std::path::Path;

use mca_system::{Launcher, Order, Process, Switch, all, try_all};

use crate::{launcher, local};

/// A rank of a job that meets in `folder`.
pub(crate) fn joining(folder: &Path, rank: usize, size: usize) -> Launcher {
    launcher().with(&[
        ("bootstrap", "dir"),
        ("bootstrap_dir_path", folder.to_str().unwrap()),
        ("bootstrap_dir_rank", &rank.to_string()),
        ("bootstrap_dir_size", &size.to_string()),
    ])
}

/// The error that these ranks all get, whether they carry their cards or the bootstrap does.
#[track_caller]
fn common_errors(size: usize, adapt: impl Fn(usize, Launcher) -> Launcher) -> [String; 2] {
    let mut ranks: Vec<Process> = (0..size)
        .map(|rank| adapt(rank, launcher()).start())
        .collect();
    let cards: Vec<Vec<u8>> = all(&mut ranks, |_| Order::Open);
    let added = try_all::<()>(&mut ranks, |_| Order::AddJob(cards.clone()));
    [the_same(added), joining_error(size, adapt)]
}

#[track_caller]
fn joining_error(size: usize, adapt: impl Fn(usize, Launcher) -> Launcher) -> String {
    let folder = tempfile::tempdir().unwrap();
    let start = |rank| adapt(rank, joining(folder.path(), rank, size)).start();
    let mut ranks: Vec<Process> = (0..size).map(start).collect();
    the_same(try_all::<u32>(&mut ranks, |_| Order::Join))
}

#[track_caller]
fn the_same<T: std::fmt::Debug + PartialEq>(mut results: Vec<Result<T, String>>) -> String {
    results.dedup();
    assert_eq!(results.len(), 1, "the ranks differ: {results:#?}");
    results.remove(0).unwrap_err()
}

#[test]
fn a_pair_with_no_family_in_common_is_named_to_all() {
    let Some(switch) = Switch::new() else { return };
    let hosts = [
        switch.host(&["10.20.0.1/24", "fd00:20::1/64"]),
        switch.host(&["fd00:20::2/64", "10.20.0.2/24"]),
        switch.host(&["fd00:20::3/64"]),
        switch.host(&["10.20.0.4/24"]),
    ];
    for error in common_errors(4, |rank, launcher| launcher.on(&hosts[rank])) {
        assert!(
            error.contains("rank 2") && error.contains("rank 3"),
            "{error}"
        );
    }
}

#[test]
fn a_pair_with_no_transport_in_common_is_named_to_all() {
    let transports = ["shm,tcp", "shm", "tcp"];
    let adapt = |rank: usize, launcher: Launcher| {
        launcher.with(&[
            ("transport", transports[rank]),
            ("transport_tcp_if_include", "lo"),
        ])
    };
    for error in common_errors(3, adapt) {
        assert!(
            error.contains("rank 1") && error.contains("rank 2"),
            "{error}"
        );
    }
}

#[test]
fn a_job_wide_parameter_that_differs_is_named_to_all() {
    let adapt = |rank, launcher: Launcher| {
        let mode = if rank == 2 { "put" } else { "get" };
        launcher.with(&[("transport", "shm"), ("transport_rndv_mode", mode)])
    };
    for error in common_errors(3, adapt) {
        for part in ["transport_rndv_mode", "put", "get", "rank 2"] {
            assert!(error.contains(part), "no `{part}` in: {error}");
        }
    }
}

#[test]
fn a_rank_that_cannot_open_tells_the_others_why() {
    let error = joining_error(3, |rank, launcher| {
        let interface = if rank == 1 { "absent0" } else { "lo" };
        launcher.with(&[("transport", "tcp"), ("transport_nic_include", interface)])
    });
    assert!(
        error.contains("rank 1") && error.contains("absent0"),
        "{error}"
    );
}

#[test]
fn a_refused_job_leaves_the_endpoint_fit_for_another() {
    let mut ranks = [local("shm"), local("shm"), local("tcp")].map(|rank| rank.start());
    let cards = ranks
        .each_mut()
        .map(|rank| rank.ask::<Vec<u8>>(Order::Open));
    the_same(try_all::<()>(&mut ranks, |_| Order::AddJob(cards.to_vec())));
    for rank in &mut ranks[..2] {
        rank.ask::<()>(Order::AddJob(cards[..2].to_vec()));
    }
    Process::all_to_all(&mut ranks[..2], crate::LENS);
}
