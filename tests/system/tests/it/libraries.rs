//! What UCX and libfabric get wrong over sockets, if they are left to themselves.

use std::thread;
use std::time::{Duration, Instant};

use mca_runtime::{Card, Endpoint, Match};
use mca_system::{Order, Outcome, Process, all, builder, job, on_loopback, pattern, verify};

use crate::{local, on_every_transport};

on_every_transport!(
    what_a_peer_sent_before_it_closed_outlives_sends_to_it,
    a_rank_that_is_frozen_and_given_up_costs_the_others_nothing,
    receives_finish_while_their_sender_goes_on_streaming
);

/// Passes UCX's calls on, and aborts unless they say what it would otherwise guess.
const STRICT_UCP: &str = r#"
    #define _GNU_SOURCE
    #include <assert.h>
    #include <dlfcn.h>
    #include <ucp/api/ucp.h>
    #define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
    size_t most_peers, sends;
    ucs_status_t ucp_init_version(unsigned a, unsigned b, const ucp_params_t *it, const ucp_config_t *c, ucp_context_h *d) {
        if (it->field_mask & UCP_PARAM_FIELD_ESTIMATED_NUM_EPS && it->estimated_num_eps > most_peers) most_peers = it->estimated_num_eps;
        return REAL(ucp_init_version)(a, b, it, c, d);
    }
    void *ucp_am_send_nbx(ucp_ep_h a, unsigned b, const void *c, size_t d, const void *e, size_t f, const ucp_request_param_t *it) {
        assert(it->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE && ++sends);
        return REAL(ucp_am_send_nbx)(a, b, c, d, e, f, it);
    }
    __attribute__((destructor)) void tell(void) { fprintf(stderr, "%zu peers, %s\n", most_peers, sends ? "sent" : "idle"); }
"#;

#[test]
fn ucx_is_told_the_size_of_the_job_and_the_kind_of_memory() {
    let Some(cc) = mca_testkit::program("cc").filter(|_| crate::installed("ucx")) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let [source, library, meeting] = ["ucp.c", "ucp.so", "job"].map(|it| folder.path().join(it));
    let record = folder.path().join("said");
    std::fs::write(
        &source,
        STRICT_UCP.replace("stderr", &format!("fopen({record:?}, \"w\")")),
    )
    .unwrap();
    let mut build = std::process::Command::new(cc);
    build
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source]);
    assert!(
        build
            .args(["-Wl,--no-as-needed", "-lucp"])
            .status()
            .unwrap()
            .success()
    );
    let mut ranks = ["0", "1", "2"].map(|rank| {
        let settings = [
            ("transport_ucx_library", library.to_str().unwrap()),
            ("bootstrap_dir_path", meeting.to_str().unwrap()),
            ("bootstrap_dir_size", "3"),
            ("bootstrap_dir_rank", rank),
        ];
        local("ucx").with(&settings).start()
    });
    all::<u32>(&mut ranks, |_| Order::Join);
    Process::all_to_all(&mut ranks, &[8, 100_000]);
    ranks[0].leave();
    assert_eq!(std::fs::read_to_string(record).unwrap(), "3 peers, sent\n");
}

fn what_a_peer_sent_before_it_closed_outlives_sends_to_it(transport: &str) {
    let context = builder(&on_loopback(transport)).build().unwrap();
    // Together, the leavers leave more than one can.
    for (count, len) in [(1, 100), (230, 100), (40, 7000)] {
        let [mut stays, leavers @ ..] = job::<12>(&context);
        let leave = |mut leaves: Endpoint| {
            leaves.recv(Match::any(), &mut []).unwrap();
            leaves.send(0, 0, &[]).unwrap();
            thread::sleep(Duration::from_millis(200));
            for serial in 0..count {
                leaves.send(0, 1, &pattern(serial, len)).unwrap();
            }
            leaves.close().unwrap();
        };
        thread::scope(|scope| {
            let leavers = leavers.map(|it| scope.spawn(|| leave(it)));
            (1..12).for_each(|peer| stays.send(peer, 0, &[]).unwrap());
            (1..12).for_each(|peer| _ = stays.recv(Match::new(peer, 0), &mut []).unwrap());
            thread::sleep(Duration::from_secs(1));
            for peer in (1..12).flat_map(|peer| [peer; 2]) {
                let send = stays.isend(peer, 0, vec![0; 8]);
                stays.release(send);
            }
            for (peer, serial) in (1..12).flat_map(|peer| (0..count).map(move |it| (peer, it))) {
                verify(serial, &stays.recv_vec(Match::new(peer, 1), len).unwrap().1);
            }
            while !leavers.iter().all(|it| it.is_finished()) {
                stays.progress();
            }
        });
    }
}

fn a_rank_that_is_frozen_and_given_up_costs_the_others_nothing(transport: &str) {
    const LEN: usize = 64 << 20;
    let mut frozen = local(transport).start();
    let context = builder(&on_loopback(transport)).build().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| context.open().unwrap());
    let cards = [
        first.card().to_bytes(),
        second.card().to_bytes(),
        frozen.ask(Order::Open),
    ];
    let parsed = cards.each_ref().map(|card| Card::from_bytes(card).unwrap());
    first.add_job(&parsed).unwrap();
    second.add_job(&parsed).unwrap();
    frozen.ask::<()>(Order::AddJob(cards.into()));
    frozen.tell(&Order::exchange([0], &[LEN]));
    let requests = [
        first.irecv(Match::new(2, 0), vec![0; LEN]),
        first.isend(2, 0, pattern(0, LEN)),
    ];
    let has_begun = |lane: &mca_runtime::LaneUse| lane.bytes_received > 0;
    while transport != "shm" && !first.lanes(2).iter().any(has_begun) {
        first.progress();
    }
    frozen.suspend();
    first.remove_peer(2);
    let other = thread::spawn(move || second.recv_vec(Match::new(0, 0), LEN).unwrap().1);
    // With no poll between, so nothing has been waited for.
    let mut back = requests.map(|request| first.test(request).unwrap().buffer);
    back.iter_mut().for_each(|it| it.bytes_mut().fill(0xEE));
    first.send(1, 0, &pattern(5, LEN)).unwrap();
    verify(5, &other.join().unwrap());
    frozen.resume();
    while frozen.try_answer::<Outcome>().is_none() {
        first.progress();
    }
    assert!(back[0].bytes() == vec![0xEE; LEN]);
}

fn receives_finish_while_their_sender_goes_on_streaming(transport: &str) {
    const COUNT: usize = 200;
    let context = builder(&on_loopback(transport)).build().unwrap();
    let [mut sender, mut receiver] = job::<2>(&context);
    let finished = |end: &mut Endpoint, polls| {
        (0..polls).for_each(|_| _ = end.progress());
        std::iter::from_fn(|| end.next_completion().map(|it| it.result.unwrap())).count()
    };
    for len in [8, 70_000, 300_000] {
        for _ in 0..COUNT {
            _ = receiver.irecv(Match::new(0, 0), vec![0; len]);
            _ = sender.isend(1, 0, vec![1; len]);
        }
        let (began, mut sent, mut received) = (Instant::now(), 0, 0);
        while sent.min(received) < COUNT {
            assert!(began.elapsed().as_secs() < 60, "no progress");
            // The sender is ahead, so each of the receiver's polls has something to answer.
            sent += finished(&mut sender, 30);
            assert!(
                len == 8 || sent < received + COUNT / 2,
                "{len}: {sent}, {received}"
            );
            received += finished(&mut receiver, 1);
        }
    }
}
