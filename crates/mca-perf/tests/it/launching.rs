//! Starting ranks, and ending them.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use mca_testkit::Namespace;
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::sched_getaffinity;
use tempfile::TempDir;

use crate::{PROGRAM, all_pass, clean, fails_with, json, mca_perf, start_rank, stderr};

#[track_caller]
fn until(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A launcher with a long job, its two ranks, and the folder in which it makes its own.
fn long_job() -> (Child, Vec<Pid>, TempDir) {
    let temporary = tempfile::tempdir().unwrap();
    let mut command = mca_perf("--np 2 latency --time 60s");
    command
        .env("TMPDIR", temporary.path())
        .stderr(Stdio::piped());
    let launcher = command.spawn().unwrap();
    let (id, mut ranks) = (launcher.id(), Vec::new());
    until(|| {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let numbers = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_rank = |pid: &Pid| status(*pid).contains(&format!("\nPPid:\t{id}\n"));
        ranks = numbers.filter_map(Pid::from_raw).filter(is_rank).collect();
        ranks.len() == 2
    });
    (launcher, ranks, temporary)
}

fn status(process: Pid) -> String {
    fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).unwrap_or_default()
}

fn has_ended(process: &Pid) -> bool {
    let status = status(*process);
    status.is_empty() || status.contains("State:\tZ")
}

#[test]
fn ranks_are_bound_and_an_interrupt_leaves_nothing_behind() {
    let (launcher, ranks, temporary) = long_job();
    let bindings = [0, 1].map(|rank| sched_getaffinity(Some(ranks[rank])).unwrap());
    kill_process(Pid::from_child(&launcher), Signal::INT).unwrap();
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(ranks.iter().all(has_ended));
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert_eq!(bindings.map(|cpus| cpus.count()), [1, 1]);
    assert_eq!(
        bindings[0] != bindings[1],
        sched_getaffinity(None).unwrap().count() > 1
    );
}

#[test]
fn a_killed_rank_is_named_and_ends_the_others() {
    let (launcher, ranks, _temporary) = long_job();
    kill_process(ranks[1], Signal::KILL).unwrap();
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        stderr(&output).contains("killed by SIGKILL"),
        "{}",
        stderr(&output)
    );
    assert!(ranks.iter().all(has_ended));
}

#[test]
fn ranks_do_not_outlive_a_killed_launcher() {
    let (mut launcher, ranks, _temporary) = long_job();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    until(|| ranks.iter().all(has_ended));
}

#[test]
fn verify_passes_under_mpirun_whatever_rank_it_inherits() {
    let Some(mpirun) = mca_testkit::program("mpirun") else {
        return;
    };
    let Some(host) = Namespace::new() else { return };
    // Open MPI 5 refuses a host that has only loopback.
    host.join("idle0", &host, "idle1");
    host.address("idle0", "10.9.0.1/24");
    for (rank, warns) in [("-1", false), ("0", true)] {
        let mut command = host.command("timeout");
        clean(&mut command).arg("60").arg(&mpirun);
        command.envs([("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", "1")]);
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", "2", PROGRAM]);
        let output = command
            .args(["--json", "verify", "--size", "8"])
            .output()
            .unwrap();
        let said = stderr(&output);
        assert!(output.status.success(), "{said}");
        let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&result["ranks"], &result["ok"]), (&2.into(), &true.into()));
        assert_eq!(said.contains("two launchers disagree"), warns, "{said}");
    }
}

#[test]
fn its_own_ranks_pay_no_heed_to_a_launcher_around_them() {
    let mut command = mca_perf("--np 2 --mca mca_strict true verify --size 8");
    command.envs([
        ("PMI_RANK", "2"),
        ("PMI_SIZE", "3"),
        ("RANK", "4"),
        ("WORLD_SIZE", "5"),
    ]);
    assert_eq!(json(&mut command)["ranks"], 2);
}

#[test]
fn rank_and_world_size_alone_are_a_job() {
    fails_with(
        start_rank("RANK=1 WORLD_SIZE=2"),
        "cannot find the job's other ranks",
    );
    let folder = tempfile::tempdir().unwrap();
    let common = format!(
        "WORLD_SIZE=2 MCA_bootstrap_dir_path={}",
        folder.path().display()
    );
    all_pass([0, 1].map(|rank| start_rank(&format!("RANK={rank} {common}"))));
}

#[test]
fn ranks_of_two_batch_jobs_do_not_meet_in_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let ranks = [0, 1].map(|rank| {
        start_rank(&format!(
            "RANK={rank} WORLD_SIZE=2 SLURM_JOB_ID=7{rank} MCA_bootstrap_dir_path={path} \
             MCA_bootstrap_timeout=500ms"
        ))
    });
    for rank in ranks {
        fails_with(rank, "job is named \"7");
    }
}

#[test]
fn a_folder_is_not_passed_over_in_silence() {
    let rank = start_rank("PALS_RANKID=1 MCA_bootstrap_dir_path=/nonexistent");
    fails_with(rank, "/nonexistent (bootstrap_dir_path) is not used");
}
