//! The nodes, and the scheduler. One runs at a time: while it sleeps, the others make progress.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use mca_runtime::{Clock, Context, Endpoint};

use crate::net::{Net, Shared};
use crate::plan::Plan;
use crate::provider::context;

/// A job on a simulated network. Each node's number is its rank.
pub struct Cluster {
    net: Shared,
    contexts: Vec<Context>,
    endpoints: Vec<Mutex<Option<Endpoint>>>,
    patience: Duration,
    /// The nodes that run programs, of which the first has its turn.
    turns: Mutex<VecDeque<usize>>,
    turn_passed: Condvar,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    /// Opens the nodes. `seed` decides the network's delays and refusals.
    pub fn new(plan: &Plan, seed: u64) -> Arc<Self> {
        let net = Shared::new(plan, seed);
        let contexts = Vec::from_iter((0..plan.nodes).map(|node| context(plan, &net, node)));
        let endpoints = Vec::from_iter(contexts.iter().map(|it| it.open().expect("a node opens")));
        let cards: Vec<_> = endpoints.iter().map(|it| it.card().clone()).collect();
        Arc::new_cyclic(|cluster: &Weak<Self>| Self {
            endpoints: Vec::from_iter(endpoints.into_iter().enumerate().map(
                |(node, mut endpoint)| {
                    endpoint.set_clock(Scheduler(node, net.clone(), cluster.clone()));
                    endpoint.add_job(&cards).expect("the nodes agree");
                    Mutex::new(Some(endpoint))
                },
            )),
            net,
            contexts,
            patience: plan.patience,
            turns: Mutex::default(),
            turn_passed: Condvar::new(),
        })
    }

    /// What a node was opened from.
    pub fn context(&self, node: usize) -> &Context {
        &self.contexts[node]
    }

    /// Makes calls on one node.
    pub fn on<T>(&self, node: usize, call: impl FnOnce(&mut Endpoint) -> T) -> T {
        call(
            locked(&self.endpoints[node])
                .as_mut()
                .expect("the node has not been taken"),
        )
    }

    /// Takes a node out, after which it makes progress only in its own calls.
    pub fn take(&self, node: usize) -> Endpoint {
        locked(&self.endpoints[node])
            .take()
            .expect("the node has not been taken")
    }

    /// Runs `program` on every node at once, and gives what each returned. A node that has returned
    /// makes no more progress until all have.
    pub fn run_all<T: Send>(&self, program: impl Fn(usize, &mut Endpoint) -> T + Sync) -> Vec<T> {
        let mut endpoints: Vec<_> = self.endpoints.iter().map(locked).collect();
        *locked(&self.turns) = (0..endpoints.len()).collect();
        std::thread::scope(|scope| {
            let threads = endpoints.iter_mut().enumerate().map(|(node, endpoint)| {
                let (program, endpoint) = (&program, endpoint.as_mut());
                scope.spawn(move || {
                    let _turn = Turn::wait(self, node);
                    program(node, endpoint.expect("the node has not been taken"))
                })
            });
            let results = Vec::from_iter(threads)
                .into_iter()
                .map(|thread| thread.join());
            results
                .map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// The network, to look at or to disturb.
    pub fn net(&self) -> MutexGuard<'_, Net> {
        self.net.lock()
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.net().now
    }

    /// Lets each node that is not in a call make progress, and moves the time on by at most `most`.
    /// Time speeds up while nothing happens.
    pub fn step(&self, most: Duration) {
        for endpoint in &self.endpoints {
            if let Ok(Some(endpoint)) = endpoint.try_lock().as_deref_mut() {
                endpoint.progress();
            }
        }
        let now = self.net().advance(most);
        assert!(now < self.patience, "nothing ends");
    }

    /// Steps for this long. In a program of [`Self::run_all`], the node computes meanwhile.
    pub fn run_for(&self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.step((time / 8).min(Duration::from_millis(100)));
            self.pass_turn();
        }
    }

    fn pass_turn(&self) {
        let mut turns = locked(&self.turns);
        if let Some(&node) = turns.front() {
            turns.rotate_left(1);
            self.turn_passed.notify_all();
            drop(self.turn_passed.wait_while(turns, |turns| turns[0] != node));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let endpoints = self.endpoints.iter().filter_map(|it| locked(it).take());
        endpoints.for_each(Endpoint::abort);
    }
}

/// A program's place among those that take turns.
struct Turn<'a>(&'a Cluster);

impl<'a> Turn<'a> {
    fn wait(cluster: &'a Cluster, node: usize) -> Self {
        drop((cluster.turn_passed).wait_while(locked(&cluster.turns), |turns| turns[0] != node));
        Self(cluster)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.0.turns).pop_front();
        self.0.turn_passed.notify_all();
    }
}

struct Scheduler(usize, Shared, Weak<Cluster>);

impl Clock for Scheduler {
    fn now(&self) -> Duration {
        self.1.lock().now
    }

    fn give_way(&self) {}

    fn sleep(&self, _: &[BorrowedFd<'_>], limit: Duration) {
        let Some(cluster) = self.2.upgrade() else {
            return self.1.lock().now += limit;
        };
        let end = self.now() + limit;
        loop {
            // Several may be asleep, and each moves the time on.
            cluster.step(
                end.saturating_sub(self.now())
                    .min(Duration::from_millis(25)),
            );
            cluster.pass_turn();
            if self.now() >= end || self.1.lock().has_news(self.0) {
                return;
            }
        }
    }
}
