//! Whole programs, as their users run them. Traffic stays on loopback.

mod examples;
mod released;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// A program that reads no parameter file of the user's.
fn command(program: &[&str], transport: &str, folder: &Path) -> Command {
    let mut command = Command::new(program[0]);
    command
        .args(&program[1..])
        .env_clear()
        .stdout(Stdio::piped());
    command
        .env("XDG_CONFIG_HOME", folder)
        .env("MCA_transport", transport);
    command.env("MCA_transport_tcp_if_include", "lo");
    command
}

/// The command of one rank, which finds the others through `folder`.
fn rank(program: &[&str], transport: &str, folder: &Path, rank: usize, size: usize) -> Command {
    let mut command = command(program, transport, folder);
    command.env("MCA_bootstrap_dir_path", folder);
    command.env("MCA_bootstrap_dir_rank", rank.to_string());
    command.env("MCA_bootstrap_dir_size", size.to_string());
    command
}

/// A process that is killed on drop.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap)
    }

    /// What it printed, once it has succeeded.
    fn output(mut self) -> Vec<String> {
        let lines = self.lines().collect();
        assert!(self.0.wait().unwrap().success(), "{lines:?}");
        lines
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What each rank of a job printed.
fn job(program: &[&str], transport: &str, size: usize) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let start = |index| Running::start(&mut rank(program, transport, folder.path(), index, size));
    let ranks: Vec<_> = (0..size).map(start).collect();
    ranks.into_iter().map(Running::output).collect()
}
