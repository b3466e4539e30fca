//! Rank processes, seen from the test that starts them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use mca_testkit::Namespace;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::de::DeserializeOwned;

use crate::{Lane, Order, Outcome, Settings};

/// A rank that takes longer than this over an order has hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// How to start a rank.
#[derive(Debug, Clone)]
pub struct Launcher {
    wrappers: Vec<String>,
    program: &'static str,
    settings: Vec<String>,
}

impl Launcher {
    /// Ranks of `program`, which is this crate's binary, with no settings.
    pub fn new(program: &'static str) -> Self {
        Self {
            wrappers: Vec::new(),
            program,
            settings: Vec::new(),
        }
    }

    /// Adds settings. They are all that the rank reads.
    #[must_use]
    pub fn with(mut self, settings: Settings<'_>) -> Self {
        let pairs = settings.iter().flat_map(|&(name, value)| [name, value]);
        self.settings.extend(pairs.map(str::to_owned));
        self
    }

    /// Starts it through a command that ends by replacing itself with its arguments.
    #[must_use]
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        (self.wrappers).extend(wrapper.iter().map(|&word| word.to_owned()));
        self
    }

    /// Starts it on a test host.
    #[must_use]
    pub fn on(self, host: &Namespace) -> Self {
        self.under(&["ip", "netns", "exec", host.name()])
    }

    /// Starts one rank.
    pub fn start(&self) -> Process {
        let wrappers = self.wrappers.iter().map(String::as_str);
        let mut words = wrappers.chain([self.program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(&self.settings);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().expect("the rank starts");
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                // Libraries print on stdout too.
                match line.strip_prefix(Process::ANSWER) {
                    Some(answer) => _ = sender.send(answer.to_owned()),
                    None => eprintln!("{line}"),
                }
            }
        });
        Process { child, answers }
    }

    /// Starts so many ranks, and makes them a job.
    pub fn job(&self, size: usize) -> Vec<Process> {
        let mut ranks: Vec<Process> = (0..size).map(|_| self.start()).collect();
        connect(&mut ranks);
        ranks
    }
}

/// A running rank. It is killed on drop, and between orders it sleeps and makes progress.
#[derive(Debug)]
pub struct Process {
    child: Child,
    answers: Receiver<String>,
}

impl Process {
    /// What a line that holds an answer starts with.
    pub const ANSWER: &str = "answer ";

    /// Gives an order, and does not wait.
    pub fn tell(&mut self, order: &Order) {
        let line = serde_json::to_string(order).unwrap() + "\n";
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(line.as_bytes()).expect("the rank lives");
    }

    /// The answer to the oldest order. Panics if the rank hangs or dies.
    #[track_caller]
    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        match self.answers.recv_timeout(PATIENCE) {
            Ok(line) => serde_json::from_str(&line).expect("an answer of the order's type"),
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("a rank hung for {PATIENCE:?}"),
            Err(_) => panic!("a rank ended with {}", self.child.wait().unwrap()),
        }
    }

    /// That answer, if it has come.
    pub fn try_answer<T: DeserializeOwned>(&mut self) -> Option<Result<T, String>> {
        match self.answers.try_recv() {
            Ok(line) => Some(serde_json::from_str(&line).expect("an answer of the order's type")),
            Err(mpsc::TryRecvError::Empty) => None,
            Err(_) => panic!("a rank ended with {}", self.child.wait().unwrap()),
        }
    }

    /// Gives an order that must succeed, and waits for it.
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&mut self, order: Order) -> T {
        self.tell(&order);
        match self.answer() {
            Ok(answer) => answer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Its lanes to `peer`.
    #[track_caller]
    pub fn lanes(&mut self, peer: u32) -> Vec<Lane> {
        self.ask(Order::Lanes(peer))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Ends its orders, and waits until it has exited.
    pub fn leave(&mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }

    /// Sends it SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends it SIGSTOP, and waits until it has stopped.
    pub fn suspend(&self) {
        let pid = Pid::from_child(&self.child);
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
        rustix::process::waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    /// Sends it SIGCONT.
    pub fn resume(&self) {
        rustix::process::kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    /// Has every rank exchange messages of these lengths with every other, and checks that all came.
    #[track_caller]
    pub fn all_to_all(ranks: &mut [Self], lens: &[usize]) {
        let size = ranks.len() as u32;
        let order = |rank| Order::exchange((0..size).filter(|&peer| peer != rank), lens);
        for outcome in all::<Outcome>(ranks, order) {
            assert_eq!(outcome.failures, []);
            assert_eq!(outcome.received, u64::from(size - 1) * lens.len() as u64);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Gives each rank an order that must succeed, then gathers the answers.
#[track_caller]
pub fn all<T: DeserializeOwned>(ranks: &mut [Process], order: impl Fn(u32) -> Order) -> Vec<T> {
    let answers: Result<Vec<T>, String> = try_all(ranks, order).into_iter().collect();
    answers.unwrap()
}

/// As [`all`], for orders that may fail.
#[track_caller]
pub fn try_all<T: DeserializeOwned>(
    ranks: &mut [Process],
    order: impl Fn(u32) -> Order,
) -> Vec<Result<T, String>> {
    for (index, rank) in (0..).zip(ranks.iter_mut()) {
        rank.tell(&order(index));
    }
    let mut answers = Vec::new();
    for rank in ranks {
        answers.push(rank.answer());
    }
    answers
}

/// Opens each rank, and makes them a job.
#[track_caller]
pub fn connect(ranks: &mut [Process]) {
    let cards: Vec<Vec<u8>> = all(ranks, |_| Order::Open);
    all::<()>(ranks, |_| Order::AddJob(cards.clone()));
}
