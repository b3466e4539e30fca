//! `--np`: a job of local ranks, none of which outlives it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};

use mca_core::CpuSet;
use mca_core::machine::Launch;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet as Affinity, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;

const LAUNCHER_PID: &str = "MCAPERF_LAUNCHER";
const RANK: &str = "MCAPERF_RANK";
const SIZE: &str = "MCAPERF_SIZE";

/// Those that start the program, and its arguments.
type Words<'a> = [&'a [OsString]; 2];

/// The ranks that are still running. Dropping it ends them.
struct Ranks(Vec<(u32, Child)>);

impl Drop for Ranks {
    fn drop(&mut self) {
        // All are stopped before any is awaited, so that none complains of another's end.
        for (_, child) in &mut self.0 {
            let _ = child.kill();
        }
        for (_, child) in &mut self.0 {
            let _ = child.wait();
        }
    }
}

enum End {
    Exited(u8),
    RankKilled { rank: u32, signal: i32 },
    Interrupted(i32),
}

/// Runs this command again as each of `count` ranks.
pub(crate) fn run_ranks(count: u32, words: &Words<'_>) -> Result<ExitCode, Failure> {
    let end = supervise(count, words)
        .map_err(|error| Failure::failed(format!("cannot start ranks: {error}")))?;
    match end {
        End::Exited(code) => Ok(ExitCode::from(code)),
        End::RankKilled { rank, signal } => {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            Err(Failure::failed(format!("rank {rank} was killed by {name}")))
        }
        End::Interrupted(signal) => {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            Ok(ExitCode::FAILURE)
        }
    }
}

fn supervise(count: u32, words: &Words<'_>) -> io::Result<End> {
    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGHUP])?;
    let folder = tempfile::Builder::new()
        .prefix("mca-perf-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let mut ranks = Ranks(Vec::new());
    for (rank, cpu) in (0..count).zip(cpus_by_core()?.into_iter().cycle()) {
        ranks
            .0
            .push((rank, start(rank, count, cpu, folder.path(), words)?));
    }
    while !ranks.0.is_empty() {
        if let Some(signal) = signals.wait().find(|&signal| signal != SIGCHLD) {
            return Ok(End::Interrupted(signal));
        }
        let mut ended = Vec::new();
        ranks.0.retain_mut(|(rank, child)| {
            let status = child.try_wait().ok().flatten();
            ended.extend(status.map(|status| (*rank, status)));
            status.is_none()
        });
        // A killed rank says nothing itself, and is the cause if others have failed with it.
        if let Some((rank, signal)) = ended.iter().find_map(|it| Some((it.0, it.1.signal()?))) {
            return Ok(End::RankKilled { rank, signal });
        }
        if let Some(code @ 1..) = ended.iter().filter_map(|it| it.1.code()).max() {
            return Ok(End::Exited(if code == 2 { 2 } else { 1 }));
        }
    }
    Ok(End::Exited(0))
}

fn start(
    rank: u32,
    count: u32,
    cpu: usize,
    folder: &Path,
    [program, arguments]: &Words<'_>,
) -> io::Result<Child> {
    // The child inherits this thread's binding, so it never runs elsewhere.
    let mut binding = Affinity::new();
    binding.set(cpu);
    sched_setaffinity(None, &binding)?;
    let numbers = [
        (RANK, rank),
        (SIZE, count),
        (LAUNCHER_PID, std::process::id()),
    ];
    let (first, rest) = program.split_first().ok_or(io::ErrorKind::NotFound)?;
    Command::new(first)
        .args(rest)
        .arg("--launched-in")
        .arg(folder)
        .args(*arguments)
        .envs(numbers.map(|(name, number)| (name, number.to_string())))
        .stdin(Stdio::null())
        .spawn()
}

/// The CPUs that we may use: one of each core, and only then the cores' further threads.
fn cpus_by_core() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus: Vec<_> = (0..Affinity::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect();
    cpus.sort_by_cached_key(|&cpu| {
        let file = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = std::fs::read_to_string(file).unwrap_or_default();
        let siblings: CpuSet = siblings.trim().parse().unwrap_or_default();
        let siblings = siblings.iter().map(|other| other as usize);
        siblings
            .filter(|&other| other < cpu && allowed.is_set(other))
            .count()
    });
    Ok(cpus)
}

/// The place of a rank that `--np` has started, whatever the launchers around it say.
pub(crate) fn own_place() -> Launch {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let mut launch = Launch::default();
    launch.launcher = "mca-perf".to_owned();
    (launch.rank, launch.size) = (number(RANK), number(SIZE));
    (launch.local_rank, launch.local_size) = (launch.rank, launch.size);
    launch
}

/// Ties this rank's life to its launcher's, which may be killed with no chance to tidy up.
pub(crate) fn die_with_launcher() -> Result<(), Failure> {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if std::env::var(LAUNCHER_PID) != Ok(parent_id().to_string()) {
        return Err(Failure::failed(
            "the mca-perf that started this rank has ended",
        ));
    }
    Ok(())
}
