//! The command as a user runs it. Traffic stays on loopback, or in a namespace.

mod launching;
mod results;

use std::process::{Command, Output};

use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_mca-perf");

/// Keeps the user's own settings and launcher out of `command`.
fn clean(command: &mut Command) -> &mut Command {
    let kept = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept.into_iter().flatten());
    command.envs([
        ("HOME", "/nonexistent"),
        ("MCA_SYSCONFDIR", "/nonexistent"),
        ("MCA_transport", "tcp"),
        ("MCA_transport_nic_include", "lo"),
    ])
}

fn mca_perf(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    clean(&mut command).args(arguments.split_whitespace());
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}
