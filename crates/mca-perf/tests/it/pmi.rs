//! The `pmi` bootstrap against a stand-in for a launcher. `scripts/launchers` runs the real ones.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Barrier, Mutex};
use std::thread;

use crate::{all_pass, fails_with, shows_a_card, start_rank};

const LONGEST_VALUE: usize = 64;

/// Serves one rank, and says whether it took its leave.
fn serve(
    stream: TcpStream,
    size: usize,
    barrier: &Barrier,
    store: &Mutex<BTreeMap<String, String>>,
) -> bool {
    let mut has_left = false;
    for line in BufReader::new(&stream).lines().map_while(Result::ok) {
        let words: BTreeMap<_, _> = line
            .split(' ')
            .filter_map(|it| it.split_once('='))
            .collect();
        let reply = match words["cmd"] {
            "initack" => format!(
                "initack\ncmd=set size={size}\ncmd=set rank={}\ncmd=set debug=0",
                words["pmiid"]
            ),
            "init" => "response_to_init rc=0".to_owned(),
            "get_maxes" => format!("maxes vallen_max={LONGEST_VALUE}"),
            "get_my_kvsname" => "my_kvsname kvsname=job".to_owned(),
            "put" => {
                let earlier = store
                    .lock()
                    .unwrap()
                    .insert(words["key"].into(), words["value"].into());
                let is_refused = earlier.is_some() || words["value"].len() >= LONGEST_VALUE;
                format!("put_result rc={}", u8::from(is_refused))
            }
            "get" => format!(
                "get_result rc=0 value={}",
                store.lock().unwrap()[words["key"]]
            ),
            "barrier_in" => {
                barrier.wait();
                "barrier_out".to_owned()
            }
            other => {
                has_left = other == "finalize";
                "finalize_ack".to_owned()
            }
        };
        (&stream)
            .write_all(format!("cmd={reply}\n").as_bytes())
            .unwrap();
    }
    has_left
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = format!(
        "PMI_PORT={} MPI_LOCALRANKID=0",
        listener.local_addr().unwrap()
    );
    (listener, variables)
}

#[test]
fn cards_cross_in_pieces_and_sealed_and_each_rank_takes_its_leave() {
    let (listener, variables) = listen();
    let (barrier, store) = (Barrier::new(3), Mutex::default());
    thread::scope(|scope| {
        let servers = [(); 3]
            .map(|()| scope.spawn(|| serve(listener.accept().unwrap().0, 3, &barrier, &store)));
        all_pass([0, 1, 2].map(|rank| start_rank(&format!("PMI_ID={rank} {variables}"))));
        assert_eq!(servers.map(|server| server.join().unwrap()), [true; 3]);
    });
    let store = store.into_inner().unwrap();
    assert!(store.values().any(|value| value.starts_with('m')));
    let stored = store
        .values()
        .flat_map(|value| hex::decode(&value[1..]).unwrap());
    assert!(!shows_a_card(&Vec::from_iter(stored)));
}

#[test]
fn a_server_that_is_silent_hangs_up_or_refuses_is_an_error() {
    for (reply, complaint) in [
        (None, "(bootstrap_timeout) for an answer"),
        (Some(""), "has closed its PMI socket"),
        (
            Some("cmd=initack rc=-1\n"),
            "answered \"cmd=initack rc=-1\"",
        ),
    ] {
        let (listener, variables) = listen();
        let timeout = if reply.is_some() { "30s" } else { "200ms" };
        let rank = start_rank(&format!(
            "PMI_ID=0 {variables} MCA_bootstrap_timeout={timeout}"
        ));
        let (mut stream, _) = listener.accept().unwrap();
        if let Some(reply) = reply {
            stream.write_all(reply.as_bytes()).unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
        }
        fails_with(rank, complaint);
    }
}

#[test]
fn a_descriptor_that_is_closed_or_no_socket_is_left_alone() {
    for descriptor in [1, 900] {
        let rank = start_rank(&format!("PMI_RANK=0 PMI_SIZE=2 PMI_FD={descriptor}"));
        fails_with(rank, "is not an inherited socket");
    }
}
