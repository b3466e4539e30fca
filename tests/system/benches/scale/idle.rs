//! What it costs to have peers, and to wait, while nothing happens.

use std::thread;
use std::time::{Duration, Instant};

use mca_runtime::{Card, Endpoint, Match};
use mca_system::{Order, builder, on_loopback, status_number};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

const PEERS: usize = 1_000;

/// Otherwise new allocations would fill pages that are resident already, and not show.
#[allow(unsafe_code)]
fn give_back_free_memory() {
    // SAFETY: it takes no pointer, and releases only what is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// An endpoint whose peers all live in one other process, so that its own memory can be told.
struct Hub {
    endpoint: Endpoint,
    _crowd: mca_system::Process,
    /// Resident bytes for each peer: once added, and once it has exchanged a message.
    bytes: [f64; 2],
}

impl Hub {
    fn new(transport: &str, peers: usize) -> Self {
        let context = builder(&on_loopback(transport)).build().unwrap();
        let mut endpoint = context.open().unwrap();
        let mut crowd = crate::local(transport).start();
        let cards: Vec<Vec<u8>> = crowd.ask(Order::Crowd(peers, endpoint.card().to_bytes()));

        give_back_free_memory();
        let before = status_number("self", "VmRSS");
        let each = || (status_number("self", "VmRSS") - before) as f64 * 1024.0 / peers as f64;
        for card in &cards {
            endpoint.add_peer(&Card::from_bytes(card).unwrap()).unwrap();
        }
        let added = each();
        crowd.tell(&Order::Greet);
        for _ in 0..peers {
            let status = endpoint.recv(Match::any(), &mut [0; 8]).unwrap();
            endpoint.send(status.peer, 0, &[0; 8]).unwrap();
        }
        crowd.answer::<()>().unwrap();
        Self {
            bytes: [added, each()],
            endpoint,
            _crowd: crowd,
        }
    }

    /// Nanoseconds for a poll that finds nothing.
    fn poll_cost(&mut self) -> f64 {
        let start = Instant::now();
        (0..20_000).for_each(|_| _ = self.endpoint.progress());
        start.elapsed().as_nanos() as f64 / 20_000.0
    }
}

pub(crate) fn idle_peers() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    for transport in ["tcp", "shm"] {
        let mut hubs = [PEERS, 10, 1].map(|peers| Hub::new(transport, peers));
        let rounds: Vec<_> = (0..15)
            .map(|_| hubs.each_mut().map(Hub::poll_cost))
            .collect();
        let [many, few, one] =
            [0, 1, 2].map(|hub| crate::median(rounds.iter().map(|r| r[hub]).collect()));
        println!(
            "  {transport}: a poll with {PEERS} idle peers costs {:.2} times that with 10, and {:.2} \
             times that with 1 ({one:.0} ns)",
            many / few,
            many / one,
        );
        let [added, connected] = hubs[0].bytes;
        println!("  {transport}: a peer takes {added:.0} bytes, and {connected:.0} once connected");
    }
}

pub(crate) fn sleeping() {
    const WAIT: Duration = Duration::from_secs(3);
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    for transport in ["shm", "tcp", "ucx", "ofi"] {
        let context = builder(&on_loopback(transport)).build().unwrap();
        if let Err(error) = context.open() {
            println!("  {transport}: left out: {error}");
            continue;
        }
        let [mut sleeper, mut waker] = mca_system::job(&context);
        let waker = thread::spawn(move || {
            waker.send(0, 0, &[]).unwrap();
            waker.recv(Match::any(), &mut []).unwrap();
            thread::sleep(WAIT);
            waker.send(0, 0, &[]).unwrap();
            waker.close().unwrap();
        });
        sleeper.recv(Match::any(), &mut []).unwrap();
        sleeper.send(1, 0, &[]).unwrap();
        let (before, start) = (cpu(), Instant::now());
        sleeper.recv(Match::new(1, 0), &mut []).unwrap();
        let share = 100.0 * (cpu() - before).div_duration_f64(start.elapsed());
        println!("  {transport}: a receive that waits {WAIT:?} uses {share:.3}% of a core");
        sleeper.close().unwrap();
        waker.join().unwrap();
    }
}
