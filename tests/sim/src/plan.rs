//! What a simulation is made of.

use std::time::Duration;

use fastrand::Rng;
use mca_core::Catalog;
use mca_core::link::Abilities;

/// How the links of a lane reach peers' memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Memory {
    /// They do not.
    Absent,
    /// Within the call.
    Immediate,
    /// In a later poll.
    Delayed,
}

/// How the links of one lane behave.
#[derive(Debug, Clone, Copy)]
pub struct Kind {
    /// What they state. With `holds_frames`, frames leave only when their sender polls. Without
    /// `reports_death`, they never notice that a peer has gone.
    pub abilities: Abilities,
    /// The shortest body that they want in a bulk frame.
    pub min_bulk: usize,
    /// How many frames, or operations, may be on their way.
    pub room: usize,
    /// The longest delay, in microseconds.
    pub delay: u64,
    /// How they reach peers' memory.
    pub memory: Memory,
    /// Whether their atomics really are atomic with the CPU's. If not, they read, wait and write.
    pub is_coherent: bool,
    /// How many registrations, exports and imports in 256 are refused.
    pub refusals: u8,
    /// For how long they go on using a failed peer's buffers.
    pub drain: Duration,
    /// Whether they can meet a removed peer anew.
    pub renews: bool,
    /// The most bytes of frames that they carry in a second, whatever they state.
    pub rate: Option<u64>,
}

impl Kind {
    /// Roomy and prompt, with frames alone.
    pub fn plain() -> Self {
        let mut abilities = Abilities::frames(1024);
        (abilities.holds_frames, abilities.reports_death) = (false, true);
        Self {
            abilities,
            room: 1000,
            delay: 0,
            memory: Memory::Absent,
            is_coherent: true,
            refusals: 0,
            drain: Duration::ZERO,
            min_bulk: 0,
            renews: true,
            rate: None,
        }
    }
}

/// The nodes, their links and their parameters.
#[derive(Debug, Clone)]
pub struct Plan {
    /// How many nodes there are.
    pub nodes: usize,
    /// One to three. Links that cannot report a death get a watch beside them.
    pub lanes: Vec<Kind>,
    /// Whether the watch has a slow network of its own, and is a standby lane too.
    pub has_tcp_standby: bool,
    /// Whether the nodes are on one host, and the first lane alone joins them, as shared memory.
    pub is_one_host: bool,
    /// Else, the host of each node. With none, each has its own.
    pub hosts: Vec<usize>,
    /// Whether each node is bound to the one CPU of its host.
    pub is_bound: bool,
    /// Makes each node's components, to which the simulated transports are added.
    pub catalog: fn() -> Catalog,
    /// Parameters, by name. A later one overrides an earlier.
    pub settings: Vec<(String, String)>,
    /// The virtual time at which the run counts as hung, and panics.
    pub patience: Duration,
}

impl Plan {
    /// Three nodes on one [plain](Kind::plain) lane, with the default parameters.
    pub fn plain() -> Self {
        Self {
            nodes: 3,
            lanes: vec![Kind::plain()],
            has_tcp_standby: false,
            is_one_host: false,
            hosts: Vec::new(),
            is_bound: false,
            catalog: Catalog::default,
            settings: Vec::new(),
            patience: Duration::from_secs(60),
        }
    }

    /// Adds a parameter, named without its `transport_`.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        (self.settings).push((format!("transport_{name}"), value.to_string()));
        self
    }

    /// Has this lane's cards do all atomics, which are not atomic with the CPU's.
    #[must_use]
    pub fn with_card_atomics(mut self, lane: usize) -> Self {
        let kind = &mut self.lanes[lane];
        (kind.abilities.atomics, kind.abilities.card_atomics) = (false, true);
        (kind.memory, kind.is_coherent) = (Memory::Delayed, false);
        (kind.refusals, kind.renews) = (0, true);
        self.set("atomics", "card")
    }

    /// Three nodes, with links and limits of any kind.
    pub fn random(seed: u64) -> Self {
        fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
            options[random.usize(..options.len())]
        }
        let random = &mut Rng::with_seed(seed);
        let (is_one_host, reports_death) = (random.u8(..4) == 0, random.u8(..4) > 0);
        let lanes = (0..if is_one_host { 1 } else { random.usize(1..=3) }).map(|_| {
            let mut abilities = Abilities::frames(pick(random, &[1024, 8192, 32768]));
            abilities.eager_limit = pick(random, &[64, 1024, usize::MAX]);
            abilities.max_bulk = pick(random, &[40_000, 4 << 20]);
            abilities.bulk = random.bool();
            abilities.copies_on_cpu = random.bool();
            abilities.atomics = random.bool();
            abilities.holds_frames = random.bool();
            abilities.reports_death = reports_death || is_one_host;
            Kind {
                abilities,
                room: pick(random, &[1, 3, 8, 100]),
                delay: pick(random, &[0, 10, 100]),
                memory: pick(
                    random,
                    &[Memory::Absent, Memory::Immediate, Memory::Delayed],
                ),
                refusals: pick(random, &[0, 0, 60, 255]),
                drain: Duration::from_millis(pick(random, &[0, 0, 30])),
                ..Kind::plain()
            }
        });
        let mut lanes = Vec::from_iter(lanes);
        for (at, lane) in lanes.iter_mut().enumerate() {
            lane.min_bulk = [0, 0, 20_000][(seed as usize + at) % 3];
            let least = [None, Some(0), Some(1500), Some(30_000)][(seed as usize + at) % 4];
            lane.abilities.min_registration = least.filter(|_| !lane.abilities.copies_on_cpu);
        }
        let plan = Self {
            lanes,
            is_one_host,
            ..Self::plain()
        };
        plan.set("eager_window", pick(random, &[0, 300, 3000, 1 << 20]))
            .set("max_announced", pick(random, &[1, 2, 5, 1000]))
            .set("rndv_mode", pick(random, &["auto", "am", "get", "put"]))
            .set("max_rndv_lanes", random.usize(1..=3))
            .set("max_rma_lanes", random.usize(1..=3))
            .set("remote_memory", true)
    }
}
