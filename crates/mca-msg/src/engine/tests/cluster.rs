//! Three engines on one thread. While one sleeps in a blocking call, the others make progress.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fastrand::Rng;
use mca_core::link::{Abilities, Identity};

use super::net::{Kind, Memory, NODES, Shared, SimulatedLink};
use crate::engine::{Clock, Engine, LaneSpec, LinkSpec, Mode, PeerSpec, Settings};

pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(4);
/// When a node whose frames are damaged is cut off, since it can keep a request open for ever.
const LIAR_LIFE: Duration = Duration::from_millis(100);
const HANG: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub(super) lanes: Vec<Kind>,
    pub(super) settings: Settings,
}

impl Plan {
    /// One roomy lane of frames.
    pub(super) fn plain() -> Self {
        let lane = Kind {
            abilities: Abilities::frames(1024),
            room: 1000,
            delay: 0,
            holds: false,
            memory: Memory::Absent,
            refusals: 0,
        };
        let settings = Settings {
            id: 0,
            eager_limit: None,
            eager_window: 1 << 20,
            max_announced: 1000,
            rndv_mode: Mode::Auto,
            max_rndv_lanes: 2,
            max_rma_lanes: 2,
            peer_timeout: Some(PEER_TIMEOUT),
            close_timeout: Duration::from_secs(10),
            spin_time: Duration::ZERO,
        };
        Self {
            lanes: vec![lane],
            settings,
        }
    }

    pub(super) fn random(random: &mut Rng) -> Self {
        fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
            options[random.usize(..options.len())]
        }
        let lanes = (0..random.usize(1..=3)).map(|_| {
            let mut abilities = Abilities::frames(pick(random, &[1024, 8192, 32768]));
            abilities.eager_limit = pick(random, &[64, 1024, usize::MAX]);
            abilities.bulk = random.bool();
            abilities.copies_on_cpu = random.bool();
            abilities.atomics = random.bool();
            Kind {
                abilities,
                room: pick(random, &[1, 3, 8, 100]),
                delay: pick(random, &[0, 10, 100]),
                holds: random.bool(),
                memory: pick(
                    random,
                    &[Memory::Absent, Memory::Immediate, Memory::Delayed],
                ),
                refusals: pick(random, &[0, 0, 60, 255]),
            }
        });
        let lanes = lanes.collect();
        let settings = Settings {
            eager_window: pick(random, &[0, 300, 3000, 1 << 20]),
            max_announced: pick(random, &[1, 2, 5, 1000]),
            rndv_mode: pick(random, &[Mode::Auto, Mode::Frames, Mode::Get, Mode::Put]),
            max_rndv_lanes: random.usize(..=3),
            max_rma_lanes: random.usize(..=3),
            ..Self::plain().settings
        };
        Self { lanes, settings }
    }
}

pub(super) struct Cluster {
    pub(super) net: Shared,
    engines: [Mutex<Option<Engine>>; NODES],
}

impl Cluster {
    /// Each node's peer numbers are the node numbers.
    pub(super) fn new(plan: &Plan, seed: u64) -> Arc<Self> {
        let net = Shared::new(&plan.lanes, seed);
        let engines = Default::default();
        let cluster = Arc::new(Self { net, engines });
        let id = |node: usize| (node as u64 + 1) * 0x1_0001_0001;
        for node in 0..NODES {
            let links = plan.lanes.iter().enumerate().map(|(lane, &kind)| {
                let net = cluster.net.clone();
                LinkSpec {
                    link: Box::new(SimulatedLink {
                        net,
                        node,
                        lane,
                        kind,
                    }),
                    name: format!("lane {lane}"),
                    cheap_to_poll: kind.abilities.copies_on_cpu,
                }
            });
            let settings = Settings {
                id: id(node),
                ..plan.settings.clone()
            };
            let host = Scheduler(node, cluster.net.clone(), Arc::downgrade(&cluster));
            let mut engine = Engine::new(links.collect(), settings, Box::new(host));
            for peer in 0..NODES {
                let lanes = (0..plan.lanes.len()).filter(|_| peer != node);
                let lanes = lanes.map(|link| LaneSpec {
                    link,
                    address: &[],
                    bandwidth: [Some(100), None, Some(40)][link],
                    frames: true,
                    memory: true,
                });
                let identity = Identity::new(id(peer), [0; 16]);
                let spec = PeerSpec {
                    identity,
                    host: "here",
                    lanes: lanes.collect(),
                };
                assert_eq!(engine.add_peer(&spec), Ok(peer as u32));
            }
            *cluster.engines[node].lock().unwrap() = Some(engine);
        }
        cluster
    }

    pub(super) fn on<T>(&self, node: usize, call: impl FnOnce(&mut Engine) -> T) -> T {
        call(self.engines[node].lock().unwrap().as_mut().unwrap())
    }

    /// Takes a node out, after which it makes no progress by itself.
    pub(super) fn take(&self, node: usize) -> Engine {
        self.engines[node].lock().unwrap().take().unwrap()
    }

    pub(super) fn now(&self) -> Duration {
        self.net.lock().now
    }

    /// Lets each node that is not in a call make progress. Time speeds up while nothing happens.
    pub(super) fn step(&self, pace: &mut Duration, most: Duration) {
        let mut stirred = false;
        for engine in &self.engines {
            if let Ok(Some(engine)) = engine.try_lock().as_deref_mut() {
                stirred |= engine.progress();
            }
        }
        let least = Duration::from_micros(5);
        *pace = if stirred {
            least
        } else {
            (*pace * 2).max(least).min(most)
        };
        let mut net = self.net.lock();
        net.now += *pace;
        if let Some((liar, _)) = net.liar.filter(|_| net.now > LIAR_LIFE) {
            net.cut_off(liar);
        }
        assert!(net.now < HANG, "nothing ends");
    }

    pub(super) fn run_for(&self, time: Duration) {
        let (end, mut pace) = (self.now() + time, Duration::ZERO);
        while self.now() < end {
            self.step(&mut pace, time / 8);
        }
    }
}

struct Scheduler(usize, Shared, Weak<Cluster>);

impl Clock for Scheduler {
    fn now(&self) -> Duration {
        self.1.lock().now
    }

    fn give_way(&self) {}

    fn sleep(&self, _: &[BorrowedFd<'_>], limit: Duration) {
        let cluster = self.2.upgrade().unwrap();
        let (end, mut pace) = (self.now() + limit, Duration::ZERO);
        loop {
            cluster.step(&mut pace, limit);
            if self.now() >= end || self.1.lock().has_news(self.0) {
                return;
            }
        }
    }
}
