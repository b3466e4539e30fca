//! Who is measured beside whom, on what, and what we must reach.

use clap::ValueEnum;

use crate::contenders::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// What the mean is taken over.
pub(crate) const MESSAGES: [&str; 4] = ["ping-pong", "window", "stream", "exchange"];
const COLLECTIVES: [&str; 3] = ["allreduce", "broadcast", "alltoall"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Group {
    /// Messages in shared memory, from 8 bytes to 8 MiB
    Shm,
    /// The same by TCP over loopback
    Tcp,
    /// Allreduce, broadcast and all-to-all, on both
    Coll,
    /// Us and Open MPI, both over UCX
    Ucx,
    /// Us and Open MPI, both over libfabric
    Ofi,
    /// More ranks than cores, idle neighbours, and shared memory for each rank
    Node,
    /// From `main` to a first barrier, and the whole process
    Start,
    /// Handles and the progress thread, beside the plain endpoint
    Async,
    /// One-sided puts over shared memory, beside ucx_perftest
    Put,
    /// Two shaped links between two namespaces, against one
    Lanes,
}

/// Seconds for each message or call, or for `memory` bytes. Less is better.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Figure {
    pub(crate) pattern: &'static str,
    pub(crate) size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// Times better than the best peer.
    Ratio(f64),
    AtMost(f64),
    None,
}

/// Contenders that take turns at each figure.
#[derive(Debug, Clone)]
pub(crate) struct Heat {
    pub(crate) ours: Contender,
    pub(crate) peers: &'static [Contender],
    pub(crate) floor: Option<Contender>,
    pub(crate) ranks: u32,
    /// The figures that get a row of their own in the report.
    pub(crate) headlines: Vec<(Figure, Target)>,
    /// Patterns that are measured at every size, and the target for their mean. The target for each is 1.
    pub(crate) swept: &'static [&'static str],
    pub(crate) sizes: Vec<u64>,
    pub(crate) mean: Target,
}

impl Heat {
    fn new(ours: Contender, peers: &'static [Contender]) -> Self {
        Self {
            ours,
            peers,
            floor: None,
            ranks: 2,
            headlines: Vec::new(),
            swept: &[],
            sizes: Vec::new(),
            mean: Target::None,
        }
    }

    fn with(mut self, pattern: &'static str, sizes: &[u64], target: Target) -> Self {
        (self.headlines).extend(sizes.iter().map(|&size| (Figure { pattern, size }, target)));
        self
    }

    fn ahead(self, pattern: &'static str, sizes: &[u64], times: f64) -> Self {
        self.with(pattern, sizes, Target::Ratio(times))
    }

    /// At each power of two, and half as much again as every other one.
    fn sweeping(self, swept: &'static [&'static str], least: u64, most: u64) -> Self {
        let powers = least.ilog2()..=most.ilog2();
        let sizes = powers.flat_map(|power| [1 << power, u64::from(power % 2) * (3 << power) / 2]);
        let sizes = sizes.filter(|size| (least..=most).contains(size)).collect();
        Self {
            swept,
            sizes,
            ..self
        }
    }

    pub(crate) fn contenders(&self) -> impl Iterator<Item = Contender> {
        ([self.ours].into_iter().chain(self.peers.iter().copied())).chain(self.floor)
    }

    pub(crate) fn sweep(&self) -> impl Iterator<Item = Figure> {
        let at_sizes = |&pattern| self.sizes.iter().map(move |&size| Figure { pattern, size });
        self.swept.iter().flat_map(at_sizes)
    }

    pub(crate) fn figures(&self) -> Vec<Figure> {
        let mut figures = Vec::from_iter(self.headlines.iter().map(|it| it.0));
        figures.retain(|&figure| self.sweep().all(|it| it != figure));
        figures.extend(self.sweep());
        figures
    }
}

pub(crate) fn of(group: Group) -> Vec<Heat> {
    let messages = |ours, peers, floor, mean| Heat {
        floor: Some(floor),
        mean,
        ..Heat::new(ours, peers).sweeping(&MESSAGES, 8, 8 * MIB)
    };
    let among = |ranks| Heat {
        ranks,
        ..Heat::new(SHM, MPI_SHM)
    };
    let starting = |ours, peers| Heat {
        floor: Some(PMIX),
        ..Heat::new(ours, peers).ahead("start-up", &[0], 2.0)
    };
    let thin = |ours, peers, latency| {
        let heat = Heat::new(ours, peers).ahead("ping-pong", &[8], 1.0 / latency);
        heat.ahead("window", &[MIB], 0.9)
    };
    let library = |ours, peers| {
        vec![thin(ours, peers, 1.15).with("ping-pong", &[32 * KIB, MIB], Target::None)]
    };
    match group {
        Group::Shm => vec![
            messages(SHM, MPI_SHM, MEMORY, Target::Ratio(1.4))
                .ahead("computing", &[64 * KIB, MIB], 1.0)
                .ahead("stream", &[4 * KIB], 1.0)
                .ahead("ping-pong", &[8], 1.15)
                .ahead("ping-pong", &[4 * KIB, 16 * KIB, 64 * KIB], 1.0)
                .ahead("exchange", &[4 * KIB, 256 * KIB], 1.0)
                .ahead("window", &[8], 2.0)
                .ahead("window", &[MIB], 1.3),
            Heat::new(SHM, MPI_SHM).sweeping(&["halo"], 8, 8 * MIB),
        ],
        Group::Tcp => vec![
            messages(TCP, MPI_TCP, SOCKET, Target::None)
                .ahead("ping-pong", &[8], 1.15)
                .ahead("window", &[8], 10.0)
                .ahead("window", &[MIB], 1.1),
        ],
        Group::Coll => vec![
            (Heat::new(SHM, MPI_SHM).sweeping(&COLLECTIVES, 4, 64 * MIB)).ahead(
                "allreduce",
                &[MIB, 64 * MIB],
                1.3,
            ),
            Heat::new(TCP, MPI_TCP).sweeping(&COLLECTIVES, 4, 8 * MIB),
        ],
        Group::Ucx => library(UCX, MPI_UCX),
        Group::Ofi => library(OFI, MPI_OFI),
        Group::Node => {
            let crowd = |ranks| {
                among(ranks)
                    .ahead("ring", &[8], 1.0)
                    .ahead("allreduce", &[8], 1.0)
            };
            let budget = Target::AtMost((16 * MIB) as f64);
            // Over UCX, so many ranks take tens of gigabytes.
            let memory = |ranks| {
                Heat {
                    peers: &MPI_SHM[..1],
                    ..among(ranks)
                }
                .with("memory", &[32 * KIB], budget)
            };
            let idle = Heat::new(SHM, &[ONE_NEIGHBOUR]).ahead("idle", &[1000], 0.5);
            vec![crowd(4), crowd(16), idle, memory(64), memory(256)]
        }
        Group::Start => vec![
            starting(SHM, MPI_SHM),
            starting(TCP, MPI_TCP),
            Heat::new(UCX, MPI_UCX).ahead("process", &[0], 1.0),
            Heat::new(OFI, MPI_OFI).ahead("process", &[0], 1.0),
        ],
        Group::Async => Vec::from_iter(HANDLES.map(|(ours, plain)| {
            let heat = Heat::new(ours, plain).with("ping-pong", &[8], Target::None);
            heat.with("window", &[8], Target::None)
        })),
        Group::Put => vec![thin(PUT, &[PERFTEST], 1.1)],
        Group::Lanes => vec![
            Heat::new(EVEN_LINKS, &[ONE_LINK]).ahead("window", &[4 * MIB], 1.8),
            Heat::new(UNEVEN_LINKS, &[ONE_LINK]).ahead("window", &[4 * MIB], 1.35),
        ],
    }
}
