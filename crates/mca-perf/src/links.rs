//! `links`: tries every host, NIC and direction, and names the ports at fault.
//!
//! The ranks talk only through the bootstrap, so a dead path holds nothing up. They all derive the same
//! rounds and the same verdict from the same data. Only `ports`, `probe` and `team` touch the outside.

mod absent;
mod blame;
mod cluster;
mod diagnosis;
mod networks;
mod ports;
mod probe;
mod report;
mod schedule;
mod survey;
mod svg;
mod team;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crate::cli::Cli;
use crate::failure::Failure;
use crate::{console, world};
use cluster::Cluster;
use ports::Ports;
use probe::Limits;
use report::Report;
use team::Team;

/// Long enough for TCP to send a lost SYN again.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The ranks of a large job do not leave a gather together.
const TIMEOUT_PER_RANK: Duration = Duration::from_millis(5);
const TIME: Duration = Duration::from_millis(150);

pub(crate) fn run(cli: &Cli) -> Result<ExitCode, Failure> {
    let context = world::context(cli, ports::one_path(cli.sources()))?;
    let mut team = Team::meet(&context)?;
    let limits = Limits {
        timeout: (cli.timeout).unwrap_or(TIMEOUT + TIMEOUT_PER_RANK * team.size()),
        time: cli.time.unwrap_or(TIME),
    };
    // A wrong path should not show only after minutes of testing.
    let picture = cli.svg.as_deref().filter(|_| team.rank() == 0);
    let ready = picture.map_or(Ok(()), |path| {
        let tried = match path.exists() {
            true => File::options().append(true).open(path).map(drop),
            false => File::create(path).and_then(|_| std::fs::remove_file(path)),
        };
        tried.map_err(|error| unwritable(path, &error))
    });
    let mine = ready.and_then(|()| Ports::find(&context));
    let own = mine.as_ref().map(|mine| &mine.host);
    let hosts: Result<_, String> = team.gather(&own)?.into_iter().collect();
    let cluster = Cluster::new(hosts.map_err(Failure::usage)?);
    let mine = mine.map_err(Failure::usage)?;
    is_testable(&cluster, team.size())?;

    let talks = ports::routes(&cluster)?;
    let networks = networks::group(&cluster, &talks);
    let links = schedule::links(&networks, &talks);
    let results = survey::run(&cluster, &links, |trial, rounds| {
        team.play(&cluster, &mine, trial, rounds, limits)
    })?;
    let report = Report::new(&cluster, &networks, &results);

    let mut shown = Ok(());
    if team.rank() == 0 {
        shown = console::result(&match cli.json {
            true => report.json(),
            false => report.text(),
        });
        if let Some(path) = picture {
            let saved = std::fs::write(path, svg::draw(&report));
            shown = shown.and(saved.map_err(|error| Failure::usage(unwritable(path, &error))));
        }
    }
    // A launcher ends the job when one rank fails, so none may before the result is out.
    let parted = team.gather::<()>(&());
    shown.and(parted)?;
    Ok(ExitCode::from(u8::from(!report.problems.is_empty())))
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    let path = path.display();
    format!("cannot write {path}: {error}; give --svg a file that rank 0 can write")
}

/// A run that tests nothing must not pass.
fn is_testable(cluster: &Cluster, ranks: u32) -> Result<(), Failure> {
    if let [only] = &cluster.hosts[..] {
        return Err(Failure::usage(format!(
            "links needs two hosts, and this job of {ranks} is all on {}; start a rank on each host, as with \
             `mpirun --map-by ppr:1:node` or `srun --ntasks-per-node 1`",
            only.name
        )));
    }
    let is_stuck = cluster.hosts.iter().all(|host| host.trouble.is_some());
    match cluster.hosts.first().filter(|_| is_stuck) {
        Some(host) => Err(Failure::failed(format!(
            "no host has a port to test; on {}, {}",
            host.name,
            host.trouble.as_deref().unwrap_or_default()
        ))),
        None => Ok(()),
    }
}
