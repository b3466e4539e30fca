//! Starting programs, and reading what they say.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};

use crate::Options;
use crate::heats::Figure;

/// A command that cannot hang the comparison.
pub(crate) fn limited(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command
        .args(["--foreground", "--kill-after=5", "600"])
        .arg(program);
    command
}

pub(crate) fn start(mut command: Command) -> Result<Child, String> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
        .spawn()
        .map_err(|error| format!("{command:?}: {error}"))
}

pub(crate) fn finish(child: Child) -> Result<String, String> {
    let output = child
        .wait_with_output()
        .map_err(|error| error.to_string())?;
    let [said, complained] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if !output.status.success() {
        return Err(format!("{}\n{said}{complained}", output.status));
    }
    Ok(said)
}

/// The parameters that the user is trying, as variables.
pub(crate) fn tried(options: &Options) -> impl Iterator<Item = (String, &String)> {
    (options.mca.chunks_exact(2)).map(|pair| (format!("MCA_{}", pair[0]), &pair[1]))
}

/// Seconds for each message, from `mca-perf`'s JSON.
pub(crate) fn mca_perf_seconds(text: &str, figure: Figure) -> Result<f64, String> {
    let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let rate = json["bytes_per_s"].as_f64();
    (json["latency_us"].as_f64().map(|latency| latency / 1e6))
        .or(rate.map(|rate| figure.size as f64 / rate))
        .ok_or(format!("no result in: {text}"))
}
