//! What an endpoint's past costs it.

use std::time::{Duration, Instant};

use mca_runtime::{Context, Endpoint, Match};
use mca_system::{builder, heap, on_loopback};

const REQUESTS: u64 = 1_000_000;
const WORKERS: usize = 20_000;

/// An endpoint whose peer 0 is itself, and whose peer 1 is the other that is returned.
fn pair(context: &Context) -> [Endpoint; 2] {
    let [mut first, mut second] = mca_system::job(context);
    let send = first.isend(1, 0, vec![0]);
    while second.probe(Match::any()).unwrap().is_none() {
        first.progress();
    }
    assert!(first.wait(send).result.is_ok());
    [first, second]
}

fn age(endpoint: &mut Endpoint, context: &Context) {
    let post = |tag| endpoint.irecv(Match::new(0, tag), Vec::new());
    for (tag, receive) in (0..).zip(Vec::from_iter((0..REQUESTS).map(post))) {
        endpoint.send(0, tag, &[]).unwrap();
        endpoint.wait(receive).result.unwrap();
    }
    for _ in 0..WORKERS {
        let mut worker = context.open().unwrap();
        let peer = endpoint.add_peer(worker.card()).unwrap();
        worker.add_peer(endpoint.card()).unwrap();
        let _ = worker.isend(0, 0, vec![0; 100]);
        while endpoint.probe(Match::any()).unwrap().is_none() {
            worker.progress();
        }
        endpoint.remove_peer(peer);
        worker.abort();
    }
    // Tables are shrunk once they have been too large for a second.
    endpoint.wait_next(Duration::from_secs(2));
}

/// Nanoseconds for one call.
fn arm_cost(endpoint: &mut Endpoint) -> f64 {
    let start = Instant::now();
    (0..20_000).for_each(|_| _ = endpoint.arm());
    start.elapsed().as_nanos() as f64 / 20_000.0
}

pub(crate) fn history() {
    for transport in ["shm", "tcp"] {
        let context = builder(&on_loopback(transport)).build().unwrap();
        let ([mut new, _peer], [mut old, _other]) = (pair(&context), pair(&context));
        let before = heap();
        age(&mut old, &context);
        let kept = heap().saturating_sub(before) >> 10;
        let rounds: Vec<_> = (0..15)
            .map(|_| [&mut new, &mut old].map(arm_cost))
            .collect();
        println!(
            "  {transport}: after {REQUESTS} requests and {WORKERS} departed peers, `arm` costs \
             {:.2} times what it does when new ({:.0} ns), and {kept} KiB more is held",
            crate::median(rounds.iter().map(|round| round[1] / round[0]).collect()),
            crate::median(rounds.iter().map(|round| round[0]).collect()),
        );
    }
}
