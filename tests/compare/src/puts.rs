//! One-sided puts, by `mca-perf` and by `ucx_perftest`.

use std::net::TcpListener;
use std::time::Duration;

use crate::Options;
use crate::heats::Figure;
use crate::process::{finish, limited, mca_perf_seconds, start, tried};

pub(crate) fn ours(options: &Options, figure: Figure) -> Result<f64, String> {
    // ucx_perftest puts from one buffer.
    let test = match figure.pattern {
        "ping-pong" => "latency",
        _ => "bandwidth --window 1",
    };
    let size = figure.size;
    let arguments =
        format!("--np 2 --json --mca transport shm --time 0.2s {test} --rma --size {size}");
    let mut command = limited("taskset");
    command
        .envs(tried(options))
        .args(["-c", &options.cpus.join(",")]);
    command
        .arg(options.folder.join("mca-perf"))
        .args(arguments.split(' '));
    mca_perf_seconds(&finish(start(command)?)?, figure)
}

pub(crate) fn perftest(options: &Options, Figure { pattern, size }: Figure) -> Result<f64, String> {
    if pattern == "ping-pong" {
        return Ok(column(options, &format!("-t ucp_put_lat -s {size} -n 1000000"), 3)? / 1e6);
    }
    let mebibytes = column(
        options,
        &format!("-t ucp_put_bw -s {size} -n 4000 -w 200"),
        5,
    )?;
    Ok(size as f64 / (mebibytes * 1048576.0))
}

/// Returns a column of the client's last line.
fn column(options: &Options, test: &str, at: usize) -> Result<f64, String> {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    let port = free.map_err(|error| error.to_string())?.port().to_string();
    let side = |cpu: &str| {
        let mut command = limited("ucx_perftest");
        command
            .env("UCX_TLS", "self,sm")
            .args(["-p", &port, "-c", cpu, "-f", "-v"]);
        command.args(test.split(' '));
        command
    };
    let server = start(side(&options.cpus[1]))?;
    let listening = format!(":{:04X} 00000000:0000 0A", port.parse::<u16>().unwrap_or(0));
    for _ in 0..1000 {
        if std::fs::read_to_string("/proc/net/tcp").is_ok_and(|table| table.contains(&listening)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut client = side(&options.cpus[0]);
    client.arg("127.0.0.1");
    let text = start(client).and_then(finish);
    finish(server)?;
    let text = text?;
    let last = text.lines().last().unwrap_or_default();
    let value = last
        .split(',')
        .nth(at)
        .and_then(|it| it.trim().parse().ok());
    value.ok_or(format!("no result in: {text}"))
}
