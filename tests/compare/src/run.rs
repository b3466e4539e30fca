//! Running one contender once.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::contenders::{Contender, Program, Settings};
use crate::samples::{Figures, Metric};
use crate::targets::SWEPT;
use crate::{Group, Options, lanes};

/// Seconds spent on each figure.
const SUMMARY_TIME: &str = "0.2";
const SWEEP_TIME: &str = "0.01";

pub(crate) fn once(contender: &Contender, options: &Options) -> Result<Figures, String> {
    let is_in = |group| contender.groups.contains(&group) && options.groups.contains(&group);
    let sweeps = !options.no_sweep && SWEPT.into_iter().any(|(group, _)| is_in(group));
    let mut all = point_to_point(contender, options, sweeps)?;
    for metric in Metric::COLLECTIVES
        .into_iter()
        .filter(|_| is_in(Group::Coll))
    {
        let name = metric.describe().1;
        let command = match contender.program {
            Program::Ours(settings) => {
                ours(options, settings, &format!("{name} --sweep"), SWEEP_TIME)
            }
            Program::Mpi(environment) => mpirun(options, environment, "mpi", &[name, SWEEP_TIME]),
            _ => continue,
        };
        all.extend(
            figures(command)?
                .into_iter()
                .map(|((_, size), time)| ((metric, size), time)),
        );
    }
    Ok(all)
}

fn point_to_point(
    contender: &Contender,
    options: &Options,
    sweeps: bool,
) -> Result<Figures, String> {
    let mut commands = Vec::new();
    match contender.program {
        Program::Ours(settings) => {
            commands.push(ours(options, settings, "summary", SUMMARY_TIME));
            for test in ["latency --sweep", "bandwidth --sweep"] {
                commands.extend(sweeps.then(|| ours(options, settings, test, SWEEP_TIME)));
            }
        }
        Program::Mpi(environment) => {
            let mpi = |arguments: [&str; 2]| mpirun(options, environment, "mpi", &arguments);
            commands.push(mpi(["summary", SUMMARY_TIME]));
            commands.extend(sweeps.then(|| mpi(["sweep", SWEEP_TIME])));
        }
        Program::Floor(kind) => {
            let mut floor = limited(options.folder.join("floor"));
            floor.args([kind, SUMMARY_TIME]).args(&options.cpus);
            commands.push(floor);
        }
        Program::OursUnderMpirun => {
            let arguments = ["--json", "--time", "1ms", "summary"];
            let command = mpirun(options, &[("MCA_transport", "shm")], "mca-perf", &arguments);
            return Ok(only(Metric::StartUp, figures(command)?));
        }
        Program::OursPut => {
            let put = |test| figures(ours(options, &[("transport", "shm")], test, SUMMARY_TIME));
            // ucx_perftest puts from one buffer.
            let bandwidth = only(Metric::Bandwidth, put("bandwidth --rma --window 1")?);
            return Ok([only(Metric::Latency, put("latency --rma")?), bandwidth].concat());
        }
        Program::OursOverLinks(rates) => {
            return Ok(only(Metric::Bandwidth, lanes::run(options, rates)?));
        }
        Program::UcxPerftest => {
            let latency = perftest(options, "-t ucp_put_lat -s 8 -n 1000000", 3)?;
            let mebibytes = perftest(options, "-t ucp_put_bw -s 1048576 -n 4000 -w 200", 5)?;
            return Ok(vec![
                ((Metric::Latency, None), latency),
                ((Metric::Bandwidth, None), mebibytes * 1048576.0),
            ]);
        }
    }
    let all: Result<Vec<_>, _> = commands.into_iter().map(figures).collect();
    Ok(all?.concat())
}

fn only(metric: Metric, mut figures: Figures) -> Figures {
    figures.retain(|(what, _)| *what == (metric, None));
    figures
}

/// A command that cannot hang the comparison.
fn limited(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command
        .args(["--foreground", "--kill-after=5", "90"])
        .arg(program);
    command
}

pub(crate) fn add_parameters(command: &mut Command, options: &Options, settings: &[(&str, &str)]) {
    let tried = options
        .mca
        .chunks_exact(2)
        .map(|pair| (&*pair[0], &*pair[1]));
    for (name, value) in settings.iter().copied().chain(tried) {
        command.args(["--mca", name, value]);
    }
}

fn ours(options: &Options, settings: Settings, test: &str, seconds: &str) -> Command {
    let mut command = limited("taskset");
    command
        .args(["-c", &options.cpus.join(",")])
        .arg(options.folder.join("mca-perf"));
    command.args(["--np", "2", "--json", "--time", &format!("{seconds}s")]);
    add_parameters(&mut command, options, settings);
    command.args(test.split(' '));
    command
}

/// `taskset` binds the ranks, so that they get the very CPUs that ours do.
fn mpirun(options: &Options, environment: Settings, program: &str, arguments: &[&str]) -> Command {
    let mut command = limited("mpirun");
    command.envs(environment.iter().copied());
    command.args([
        "--allow-run-as-root",
        "--use-hwthread-cpus",
        "--bind-to",
        "none",
    ]);
    for (rank, cpu) in options.cpus.iter().enumerate() {
        command
            .args((rank > 0).then_some(":"))
            .args(["-n", "1", "taskset", "-c", cpu]);
        command.arg(options.folder.join(program)).args(arguments);
    }
    command
}

/// Returns a column of the client's last line.
fn perftest(options: &Options, test: &str, column: usize) -> Result<f64, String> {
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
        .nth(column)
        .and_then(|it| it.trim().parse().ok());
    value.ok_or(format!("no result in: {text}"))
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

fn figures(command: Command) -> Result<Figures, String> {
    parse(&finish(start(command)?)?)
}

/// Reads mca-perf's JSON, which the C programs write too. Libraries may print around it.
pub(crate) fn parse(text: &str) -> Result<Figures, String> {
    let json = &text[text.find('{').unwrap_or(0)..];
    let value = serde_json::Deserializer::from_str(json).into_iter().next();
    let value: Value = value
        .and_then(Result::ok)
        .ok_or(format!("no result in: {text}"))?;
    let sweep = value["results"].as_array().filter(|all| all.len() > 1);
    let rows = sweep
        .into_iter()
        .flatten()
        .map(|row| (row, row["size"].as_u64()));
    let mut figures = Vec::new();
    for (row, size) in rows.chain([(&value, None)]) {
        let figure = |metric: Metric| Some(((metric, size), row[metric.describe().0].as_f64()?));
        figures.extend(Metric::SUMMARY.into_iter().filter_map(figure));
    }
    Ok(figures)
}
