//! Jobs of threads that meet in a temporary folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use mca_bootstrap_dir::Dir;
use mca_core::machine::Launch;
use mca_core::param::{Registry, Sources};
use mca_core::{Bootstrap, BootstrapError, BootstrapFramework, Component, Exchange, Framework};
use rustix::process::{Pid, Signal, kill_process};

const LONG: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_millis(30);

fn join(sources: Sources, launch: Option<&Launch>) -> Result<Box<dyn Exchange>, BootstrapError> {
    let mut registry = Registry::new();
    registry.add("bootstrap", None, BootstrapFramework::params());
    registry.add("bootstrap", Some("dir"), Dir.describe().params);
    Dir.join(launch, &sources.resolve(&registry).unwrap())
}

fn in_folder(path: &Path) -> Sources {
    Sources::none().set("bootstrap_dir_path", path.display())
}

fn member(path: &Path, rank: u32, size: u32) -> Box<dyn Exchange> {
    let sources = in_folder(path).set("bootstrap_dir_rank", rank);
    join(sources.set("bootstrap_dir_size", size), None).unwrap()
}

fn everything_in(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| [everything_in(&path), vec![path]].concat())
        .collect()
}

/// Runs three rounds, with the ranks starting in this order, and checks what each one gathers.
fn run_job(path: &Path, order: &[u32]) {
    let size = order.len() as u32;
    let data = |rank: u32, round: u8| vec![round; (rank * u32::from(round)) as usize * 1000];
    thread::scope(|scope| {
        for &rank in order {
            scope.spawn(move || {
                let mut member = member(path, rank, size);
                for round in 0..3 {
                    let all = member.all_gather(&data(rank, round), LONG).unwrap();
                    assert!(all.into_iter().eq((0..size).map(|rank| data(rank, round))));
                }
            });
            thread::sleep(Duration::from_millis(10));
        }
    });
}

#[test]
fn every_round_gathers_in_rank_order_and_nothing_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("not/made yet");
    for order in [&[0][..], &[0, 1], &[4, 2, 0, 3, 1], &[2, 1, 0]] {
        run_job(&path, order);
        assert_eq!(everything_in(&path), [] as [PathBuf; 0]);
    }
}

#[test]
fn what_a_crashed_job_left_is_private_harmless_and_cleared_away() {
    for order in [[1, 2, 0], [0, 2, 1]] {
        let folder = tempfile::tempdir().unwrap();
        for rank in 0..3 {
            member(folder.path(), rank, 3)
                .all_gather(b"stale", SHORT)
                .unwrap_err();
        }
        let left = everything_in(folder.path());
        assert_eq!(left.len(), 5);
        for path in left {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
        }
        run_job(folder.path(), &order);
        assert_eq!(everything_in(folder.path()), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_damaged_call_and_the_users_own_files_do_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes"), "mine").unwrap();
    for call in ["", "8 bytes!", "something longer"] {
        fs::write(folder.path().join("mca1-call"), call).unwrap();
        run_job(folder.path(), &[1, 0]);
        assert_eq!(everything_in(folder.path()), [folder.path().join("notes")]);
    }
}

#[test]
fn a_timeout_names_the_missing_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let complaint = |rank| {
        let outcome = member(folder.path(), rank, 7).all_gather(b"", SHORT);
        outcome.unwrap_err().to_string()
    };
    for (rank, missing) in [(2, "rank 0."), (0, "ranks 1-6."), (2, "ranks 1, 3-6.")] {
        let complaint = complaint(rank);
        assert!(complaint.contains(missing), "{complaint}");
    }
}

#[test]
fn a_suspension_does_not_count_toward_the_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    const FOLDER: &str = "FOLDER_OF_THE_SUSPENDED_RANK";
    if let Some(path) = std::env::var_os(FOLDER) {
        let all = member(path.as_ref(), 0, 2).all_gather(b"a", TIMEOUT);
        return assert_eq!(all.unwrap(), [b"a", b"b"]);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut waiter = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(FOLDER, folder.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while !folder.path().join("mca1-call").exists() {
        assert_eq!(waiter.try_wait().unwrap(), None);
        thread::sleep(SHORT);
    }
    for (signal, pause) in [(Signal::STOP, TIMEOUT), (Signal::CONT, TIMEOUT / 10)] {
        kill_process(Pid::from_child(&waiter), signal).unwrap();
        thread::sleep(pause);
    }
    let all = member(folder.path(), 1, 2).all_gather(b"b", TIMEOUT);
    assert!(waiter.wait().unwrap().success());
    assert_eq!(all.unwrap(), [b"a", b"b"]);
}

#[test]
fn ranks_that_disagree_on_the_size_get_the_same_error() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [(0, 2), (1, 3)].map(|it| member(folder.path(), it.0, it.1));
    let second = thread::spawn(move || second.all_gather(b"", LONG).unwrap_err());
    let error = first.all_gather(b"", LONG).unwrap_err();
    assert!(
        error.to_string().contains("rank 1 that it has 3"),
        "{error}"
    );
    assert_eq!(error, second.join().unwrap());
}

#[test]
fn the_launcher_fills_in_rank_and_size_and_each_gap_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let here = || in_folder(folder.path());
    let mut launch = Launch::default();
    (launch.rank, launch.size) = (Some(3), Some(4));
    let member = join(here().set("bootstrap_dir_rank", 1), Some(&launch)).unwrap();
    assert_eq!((member.rank(), member.size()), (1, 4));

    let unset = join(Sources::none(), Some(&launch));
    assert!(matches!(unset, Err(BootstrapError::Unavailable(_))));
    fs::write(folder.path().join("file"), "").unwrap();
    for (sources, launch, named) in [
        (here(), None, "set bootstrap_dir_rank"),
        (
            here().set("bootstrap_dir_size", 3),
            Some(&launch),
            "has no rank 3",
        ),
        (
            in_folder(&folder.path().join("file")),
            Some(&launch),
            "bootstrap_dir_path",
        ),
    ] {
        let error = join(sources, launch).err().unwrap();
        assert!(
            matches!(&error, BootstrapError::Failed(why) if why.contains(named)),
            "{error}"
        );
    }
}

#[test]
fn named_jobs_share_a_folder_without_mixing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    thread::scope(|scope| {
        // In this order each rank 0 is first answered by the other job's rank 1.
        for (job, rank) in [("a", 0), ("b", 1), ("b", 0), ("a", 1)] {
            scope.spawn(move || {
                let mut launch = Launch::default();
                (launch.rank, launch.size) = (Some(rank), Some(2));
                let mut sources = in_folder(path);
                match rank {
                    0 => launch.job = Some(job.to_owned()),
                    _ => sources = sources.set("bootstrap_job", job),
                }
                let mut member = join(sources, Some(&launch)).unwrap();
                let all = member.all_gather(job.as_bytes(), LONG).unwrap();
                assert_eq!(all, [job.as_bytes(); 2]);
            });
            thread::sleep(SHORT);
        }
    });
    assert_eq!(everything_in(path), [] as [PathBuf; 0]);
}

#[test]
fn a_size_given_by_hand_keeps_the_launchers_name() {
    let folder = tempfile::tempdir().unwrap();
    let ranks = [(0, "one"), (1, "other")].map(|(rank, job)| {
        let mut launch = Launch::default();
        (launch.rank, launch.job) = (Some(rank), Some(job.to_owned()));
        let sources = in_folder(folder.path()).set("bootstrap_dir_size", 2);
        let mut member = join(sources, Some(&launch)).unwrap();
        thread::spawn(move || member.all_gather(b"", SHORT * 10).is_ok())
    });
    assert_eq!(ranks.map(|rank| rank.join().unwrap()), [false; 2]);
}

#[test]
fn ranks_numbered_by_hand_meet_whichever_jobs_started_them() {
    let folder = tempfile::tempdir().unwrap();
    let ranks = [0, 1].map(|rank| {
        let mut launch = Launch::default();
        launch.job = Some(format!("step {rank}"));
        let sources = in_folder(folder.path()).set("bootstrap_dir_rank", rank);
        let mut member = join(sources.set("bootstrap_dir_size", 2), Some(&launch)).unwrap();
        thread::spawn(move || member.all_gather(&[rank], LONG).unwrap())
    });
    for rank in ranks {
        assert_eq!(rank.join().unwrap(), [[0], [1]]);
    }
}

#[test]
fn two_live_claimants_of_a_rank_are_both_refused() {
    let folder = tempfile::tempdir().unwrap();
    for rank in [0, 1] {
        let claimants = [(); 2].map(|()| {
            let mut member = member(folder.path(), rank, 3);
            thread::spawn(move || member.all_gather(b"", LONG).unwrap_err().to_string())
        });
        for claimant in claimants {
            let error = claimant.join().unwrap();
            assert!(error.contains(&format!("there as rank {rank}.")), "{error}");
        }
    }
    run_job(folder.path(), &[1, 2, 0]);
}

/// A rank of two that is told of rank 0's host and port.
fn with_master(path: &Path, rank: u32, host: &str, port: &str) -> Box<dyn Exchange> {
    let mut launch = Launch::default();
    (launch.rank, launch.size) = (Some(rank), Some(2));
    launch.master = Some((host.to_owned(), port.to_owned()));
    join(in_folder(path), Some(&launch)).unwrap()
}

#[test]
fn the_masters_host_may_be_spelled_differently_but_not_be_another() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    thread::scope(|scope| {
        // Each rank 0 first finds only other jobs' ranks.
        for (job, rank, host, port) in [
            ("a", 1, "192.0.2.1", "1"),
            ("b", 1, "127.0.0.1", "2"),
            ("c", 0, "localhost", "1"),
            ("a", 0, "192.0.2.1", "1"),
            ("b", 0, "localhost", "2"),
            ("c", 1, "127.0.0.2", "1"),
        ] {
            scope.spawn(move || {
                let all = with_master(path, rank, host, port).all_gather(job.as_bytes(), LONG);
                assert_eq!(all.unwrap(), [job.as_bytes(); 2]);
            });
            thread::sleep(SHORT);
        }
    });
    assert_eq!(everything_in(path), [] as [PathBuf; 0]);
}

#[test]
fn a_later_job_clears_away_failed_jobs_of_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    for port in ["1", "2", "3"] {
        let mut member = with_master(path, 0, "192.0.2.1", port);
        member.all_gather(b"", SHORT).unwrap_err();
    }
    let long_ago = SystemTime::now() - Duration::from_secs(25 * 3600);
    for name in ["mca1-call-0badcafe.0", "notes"] {
        let file = fs::File::create(path.join(name)).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    run_job(path, &[1, 0]);
    assert_eq!(everything_in(path), [path.join("notes")]);
}

#[test]
fn a_rank_that_has_gone_is_replaced_by_its_successor() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let has_entry = |rank| everything_in(path).iter().any(|it| it.ends_with(rank));
    thread::scope(|scope| {
        let start = |rank| {
            scope.spawn(move || {
                let all = member(path, rank, 3).all_gather(b"live", LONG);
                assert_eq!(all.unwrap(), [b"live"; 3]);
            })
        };
        let leader = start(0);
        while !has_entry("1") {
            assert!(!leader.is_finished());
            member(path, 1, 3).all_gather(b"dead", SHORT).unwrap_err();
        }
        start(2);
        thread::sleep(10 * SHORT);
        start(1);
    });
}
