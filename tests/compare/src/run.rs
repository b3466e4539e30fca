//! Running one contender through one round.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::contenders::{Contender, Program};
use crate::heats::Figure;
use crate::process::{finish, limited, start, tried};
use crate::{Options, lanes, puts};

/// Seconds spent on each figure: short, so that rivals meet the same machine. Ranks that share a
/// core need several of the scheduler's slices.
const TURN: f64 = 0.01;
const CROWDED_TURN: f64 = 0.03;
/// Which of those share a core is decided as they wake, and matters more than the library does.
const CROWDED_TURNS: u32 = 8;

pub(crate) struct Runner<'a> {
    pub(crate) contender: Contender,
    ranks: u32,
    options: &'a Options,
    job: Option<Job>,
}

/// Ranks that sleep on a pipe until they get an order.
struct Job {
    orders: Option<File>,
    answers: BufReader<ChildStdout>,
    launcher: Child,
    _folder: TempDir,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(contender: Contender, ranks: u32, options: &'a Options) -> Self {
        Self {
            contender,
            ranks,
            options,
            job: None,
        }
    }

    pub(crate) fn measure(&mut self, mut figure: Figure) -> Result<f64, String> {
        figure.size = self.contender.size.unwrap_or(figure.size);
        match (self.contender.program, figure.pattern) {
            (Program::OursPut, _) => puts::ours(self.options, figure),
            (Program::UcxPerftest, _) => puts::perftest(self.options, figure),
            (Program::OursOverLinks(rates), _) => lanes::run(self.options, rates, figure),
            (_, "start-up") => self.start_and_end("= "),
            (_, "process") => self.start_and_end("lived "),
            (_, pattern) => {
                let is_crowded = self.ranks > 2 && pattern != "memory";
                let turns = if is_crowded { CROWDED_TURNS } else { 1 };
                let sum: std::io::Result<f64> = (0..turns).map(|_| self.order(figure)).sum();
                Ok(sum.map_err(|error| error.to_string())? / f64::from(turns))
            }
        }
    }

    fn order(&mut self, Figure { pattern, size }: Figure) -> std::io::Result<f64> {
        let job = match self.job.take() {
            Some(job) => job,
            None => self.launch()?,
        };
        let job = self.job.insert(job);
        let turn = if self.ranks > 2 { CROWDED_TURN } else { TURN };
        let order = format!("{:64}", format!("{pattern} {size} {turn}"));
        for mut orders in (0..self.ranks).filter_map(|_| job.orders.as_ref()) {
            orders.write_all(order.as_bytes())?;
        }
        job.answer()
    }

    fn launch(&self) -> std::io::Result<Job> {
        let folder = tempfile::tempdir()?;
        let pipe = folder.path().join("orders");
        mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        let orders = Some(File::options().read(true).write(true).open(&pipe)?);
        let mut command = self.command(&[], &pipe);
        let mut launcher = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(
            launcher
                .stdout
                .take()
                .ok_or(std::io::ErrorKind::BrokenPipe)?,
        );
        let mut job = Job {
            orders,
            answers,
            launcher,
            _folder: folder,
        };
        job.answer().map(|_| job)
    }

    /// The least number after `prefix`, from a job that gets no orders. That is of the rank that was
    /// started last, and so has not waited for the launcher.
    fn start_and_end(&self, prefix: &str) -> Result<f64, String> {
        let timed = [
            "bash",
            "-c",
            r#"TIMEFORMAT="lived %3R"; { time "$@"; } 2>&1"#,
            "bash",
        ];
        let text = finish(start(self.command(&timed, Path::new("/dev/null")))?)?;
        let numbers = text
            .lines()
            .filter_map(|line| line.strip_prefix(prefix)?.parse().ok());
        numbers
            .reduce(f64::min)
            .ok_or(format!("no result in: {text}"))
    }

    /// `taskset` binds two ranks to a CPU each. More share both.
    fn command(&self, wrapper: &[&str], pipe: &Path) -> Command {
        let (Options { folder, cpus, .. }, mut command) = (self.options, limited("mpirun"));
        let (program, environment, style) = match self.contender.program {
            Program::Ours(environment, style) => ("patterns", environment, style),
            Program::Floor(kind) => {
                let mut floor = limited(folder.join("floor"));
                floor.arg(kind).args(cpus).arg(pipe);
                return floor;
            }
            Program::PmixFloor => ("floor", &[][..], None),
            Program::Mpi(environment) => ("mpi", environment, None),
            other => unreachable!("{other:?} takes no orders"),
        };
        command
            .envs(environment.iter().copied())
            .envs(tried(self.options));
        command.args("--allow-run-as-root --use-hwthread-cpus --bind-to none".split(' '));
        let teams = match self.ranks {
            2 => Vec::from_iter(cpus.iter().map(|cpu| (1, cpu.clone()))),
            ranks => {
                command.args(["--host", "localhost:2", "--oversubscribe"]);
                vec![(ranks, cpus.join(","))]
            }
        };
        for (at, (ranks, cpus)) in teams.iter().enumerate() {
            command.args((at > 0).then_some(":"));
            command
                .args(["-n", &ranks.to_string(), "taskset", "-c", cpus])
                .args(wrapper);
            command.arg(folder.join(program)).args(style).arg(pipe);
        }
        command
    }
}

impl Job {
    /// Libraries may print between the answers.
    fn answer(&mut self) -> std::io::Result<f64> {
        for line in (&mut self.answers).lines() {
            if let Some(Ok(figure)) = line?.strip_prefix("= ").map(str::parse) {
                return Ok(figure);
            }
        }
        Err(std::io::Error::other("it has ended"))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.orders = None;
        let _ = self.launcher.wait();
    }
}
