//! What a test and a rank process say to each other, one line of JSON at a time.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Something for a rank to do. The answer is an error's text, or the type that the variant names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    /// Makes `process_vm_readv` and `process_vm_writev` fail, as containers often do: `()`.
    ForbidSingleCopy,
    /// Opens an endpoint: its card, `Vec<u8>`.
    Open,
    /// Joins a job through the bootstrap framework: its rank, `u32`.
    Join,
    /// Adds every rank from its card: `()`.
    AddJob(Vec<Vec<u8>>),
    /// Adds one peer from its card: its number, `u32`.
    AddPeer(Vec<u8>),
    /// Sends a message of each length to each of `to`, and checks the like from each of `from`:
    /// [`Outcome`].
    Exchange {
        /// The peers to send to.
        to: Vec<u32>,
        /// The peers to receive from.
        from: Vec<u32>,
        /// The lengths of the messages.
        lens: Vec<usize>,
        /// How many times to do it.
        rounds: u64,
    },
    /// Keeps random traffic going with these peers until one fails, then ends it with the others
    /// in good order: [`Outcome`].
    Churn {
        /// The peers.
        peers: Vec<u32>,
        /// What decides the lengths.
        seed: u64,
    },
    /// Does the same for so many rounds, and then drops the endpoint with no goodbye: `()`.
    Desert {
        /// The peers.
        peers: Vec<u32>,
        /// What decides the lengths.
        seed: u64,
        /// How many.
        rounds: u64,
    },
    /// Starts these sends and leaves them: `()`. They are zeros, so long ones take no memory.
    Offer {
        /// The receiver.
        peer: u32,
        /// The length of each.
        len: usize,
        /// How many.
        count: u64,
    },
    /// Receives, from anyone, so many offered messages of this length: `()`.
    Drain(usize, u64),
    /// Opens so many more endpoints, each with this card as its one peer: their cards,
    /// `Vec<Vec<u8>>`.
    Crowd(usize, Vec<u8>),
    /// Has each of the crowd send a message and receive one: `()`.
    Greet,
    /// Sends four messages of this length to a peer, and a short one once they are moving: `()`.
    Overtake(u32, usize),
    /// Receives those: the short one's delay in microseconds, and how many of the four had come
    /// before it, `(u64, usize)`.
    Overtaken(u32, usize),
    /// Starts a child that only waits, by `fork` alone or with `exec`: its process id, `i32`.
    Spawn {
        /// Whether it runs another program.
        execs: bool,
    },
    /// Hands the endpoint to a progress thread: `()`.
    Attend,
    /// Exposes a region of this length: its key, `Vec<u8>`.
    Expose(usize),
    /// Withdraws it: `()`.
    Withdraw,
    /// Attaches the region with this key: `()`.
    Attach(Vec<u8>),
    /// Puts, gets back and counts in this part of the attached region, until that is an error.
    Hammer(Range<usize>),
    /// Adds 1 to its first word, so many times: the old values, `Vec<u64>`.
    Count(u64),
    /// Reads the first word of the exposed region: `u64`.
    Load,
    /// The lanes to a peer: `Vec<Lane>`.
    Lanes(u32),
    /// The context's warnings: `Vec<String>`.
    Warnings,
    /// Why the endpoint is degraded: `Option<String>`.
    Degraded,
    /// Whether a peer has failed: `Option<Failure>`.
    Failure(u32),
    /// The sockets that the process listens on: `Vec<Listener>`.
    Listeners,
    /// What the process holds: [`Footprint`].
    Footprint,
    /// Closes the endpoint: `()`.
    Close,
}

impl Order {
    /// One round of these lengths, both ways with each of `peers`.
    pub fn exchange(peers: impl IntoIterator<Item = u32>, lens: &[usize]) -> Self {
        let to: Vec<u32> = peers.into_iter().collect();
        Self::Exchange {
            from: to.clone(),
            to,
            lens: lens.to_vec(),
            rounds: 1,
        }
    }
}

/// How some traffic went. A wrong byte ends the rank instead.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// How many messages came.
    pub received: u64,
    /// The peers that failed, in order of number.
    pub failures: Vec<Failure>,
}

impl Outcome {
    /// The numbers of the peers that failed.
    pub fn lost(&self) -> Vec<u32> {
        self.failures.iter().map(|failure| failure.peer).collect()
    }
}

/// A peer's failure, as a rank was told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The peer that the error names.
    pub peer: u32,
    /// The name of its `Cause`.
    pub cause: String,
    /// The error's text.
    pub text: String,
}

/// One lane to a peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lane {
    /// The component.
    pub transport: String,
    /// The local NIC.
    pub nic: String,
    /// The local address.
    pub address: Option<std::net::IpAddr>,
    /// Bytes sent so far.
    pub sent: u64,
    /// Bytes received so far.
    pub received: u64,
    /// How often it has failed.
    pub failovers: u64,
}

/// A listening socket.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Listener {
    /// A TCP address.
    Tcp(SocketAddr),
    /// A name in the abstract namespace of Unix sockets, and the socket's type.
    Abstract(Vec<u8>, u32),
}

/// What a process holds that a library could leave behind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// What each open descriptor is.
    pub descriptors: Vec<String>,
    /// How many of them a program that it starts would inherit.
    pub inheritable: usize,
    /// The name of each shared mapping.
    pub segments: Vec<String>,
    /// How many threads it has.
    pub threads: u64,
    /// The signals that it catches, ignores and blocks.
    pub signals: [String; 3],
}

impl Footprint {
    /// This process's.
    pub fn now() -> Self {
        let entries = fs::read_dir("/proc/self/fd").unwrap();
        let links = entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let segments = maps.lines().filter_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            fields[1].ends_with('s').then(|| fields[5..].join(" "))
        });
        let descriptors = links.map(|link| link.display().to_string()).collect();
        let infos = fs::read_dir("/proc/self/fdinfo").unwrap();
        let flags = infos.filter_map(|entry| {
            let info = fs::read_to_string(entry.unwrap().path()).ok()?;
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
            i32::from_str_radix(flags.trim(), 8).ok()
        });
        Self {
            descriptors,
            inheritable: flags.filter(|flags| flags & libc::O_CLOEXEC == 0).count(),
            segments: segments.collect(),
            threads: crate::status_number("self", "Threads"),
            signals: ["SigCgt", "SigIgn", "SigBlk"].map(|set| crate::status_text("self", set)),
        }
    }
}
