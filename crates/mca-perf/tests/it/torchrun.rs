//! The `torchrun` bootstrap, with no store and with a stand-in. `scripts/launchers` runs the real one.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use mca_testkit::Namespace;
use tempfile::NamedTempFile;

use crate::{PROGRAM, all_pass, fails_with, shows_a_card, start_rank, start_rank_by};

/// Where a job meets: a free port, on a loopback address that no other test has.
struct Master(String, u16);

impl Master {
    fn new() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let host = format!("127.83.0.{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let free = TcpListener::bind((&*host, 0))
            .unwrap()
            .local_addr()
            .unwrap();
        Self(host, free.port())
    }

    /// The local size keeps rank 0 on loopback.
    fn variables(&self, rank: u32, size: u32) -> String {
        let Self(host, port) = self;
        format!(
            "RANK={rank} WORLD_SIZE={size} LOCAL_WORLD_SIZE={size} MASTER_ADDR={host} MASTER_PORT={port}"
        )
    }

    fn rank(&self, rank: u32, size: u32, more: &str) -> Child {
        start_rank(&format!("{} {more}", self.variables(rank, size)))
    }

    fn listen(&self) -> TcpListener {
        TcpListener::bind((&*self.0, self.1)).unwrap()
    }

    fn call(&self) -> TcpStream {
        let start = Instant::now();
        loop {
            match TcpStream::connect((&*self.0, self.1)) {
                Ok(stream) => return stream,
                Err(error) => assert!(start.elapsed() < Duration::from_secs(30), "{error}"),
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn token(letter: &str) -> (NamedTempFile, String) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(letter.repeat(32).as_bytes()).unwrap();
    let variable = format!("MCA_transport_token_file={}", file.path().display());
    (file, variable)
}

#[test]
fn with_no_store_rank_0_listens_and_strangers_do_not_disturb_it() {
    let master = Master::new();
    let (early, leader) = (master.rank(2, 3, ""), master.rank(0, 3, ""));
    let mut strangers = Vec::from_iter((0..100).map(|_| master.call()));
    strangers[99].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    all_pass([leader, master.rank(1, 3, ""), early]);
}

#[test]
fn no_card_crosses_the_wire_in_clear() {
    let (master, relay) = (Master::new(), Master::new());
    let listener = relay.listen();
    let ranks = [master.rank(0, 2, ""), relay.rank(1, 2, "")];
    let (near, far) = (listener.accept().unwrap().0, master.call());
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let (mut seen, mut bytes) = (Vec::new(), [0; 4096]);
        while let Ok(len @ 1..) = from.read(&mut bytes) {
            seen.extend(&bytes[..len]);
            to.write_all(&bytes[..len]).unwrap();
        }
        let _ = to.shutdown(Shutdown::Write);
        seen
    };
    thread::scope(|scope| {
        for seen in [
            scope.spawn(|| copy(&near, &far)),
            scope.spawn(|| copy(&far, &near)),
        ] {
            let seen = seen.join().unwrap();
            assert!(seen.len() > 200 && !shows_a_card(&seen));
        }
    });
    all_pass(ranks);
    let context = mca_runtime::Context::builder()
        .sources(mca_runtime::Sources::none())
        .set("transport", "tcp");
    let context = context.set("transport_nic_include", "lo").build().unwrap();
    assert!(shows_a_card(&context.introduction().to_bytes()));
}

#[test]
fn only_ranks_with_the_token_get_in() {
    let (master, (_file, ours), (_other, theirs)) = (Master::new(), token("a"), token("b"));
    let leader = master.rank(0, 2, &ours);
    for wrong in ["", &theirs] {
        fails_with(master.rank(1, 2, wrong), "different tokens");
    }
    fails_with(
        master.rank(1, 2, "MCA_transport_token_file=/nonexistent"),
        "key file /nonexistent is not on this host",
    );
    all_pass([leader, master.rank(1, 2, &ours)]);
}

#[test]
fn another_job_on_the_port_is_turned_away() {
    let master = Master::new();
    let leader = master.rank(0, 2, "TORCHELASTIC_RUN_ID=a");
    drop(master.call());
    for rank in [0, 1] {
        fails_with(
            master.rank(rank, 2, "TORCHELASTIC_RUN_ID=b"),
            "another job's rank 0",
        );
    }
    all_pass([leader, master.rank(1, 2, "TORCHELASTIC_RUN_ID=a")]);
}

#[test]
fn slips_are_named() {
    let (master, brief) = (Master::new(), "MCA_bootstrap_timeout=100ms");
    fails_with(master.rank(0, 4, brief), "for ranks 1-3.");
    fails_with(master.rank(1, 4, brief), "for rank 0 at MASTER_ADDR=127.");
    fails_with(
        master.rank(1, 4, "MASTER_PORT=http"),
        "MASTER_PORT=\"http\"",
    );
    for rank in [master.rank(0, 2, ""), master.rank(1, 3, "")] {
        fails_with(rank, "rank 1 that it has 3");
    }
    for rank in [0, 1, 1].map(|rank| master.rank(rank, 3, "")) {
        fails_with(rank, "two processes claim rank 1");
    }
    let _taken = master.listen();
    fails_with(master.rank(0, 2, brief), "which is in use");
}

#[test]
fn a_wrappers_rank_keeps_slurms_jobs_apart_and_an_exported_one_does_no_harm() {
    let master = Master::new();
    let task = |job, rank| {
        format!(
            "SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID={rank} SLURM_NODEID=0 \
             SLURM_STEP_TASKS_PER_NODE=2"
        )
    };
    let leader = master.rank(0, 2, &task(7, 0));
    fails_with(master.rank(1, 2, &task(8, 1)), "the same bootstrap_job");
    all_pass([leader, master.rank(0, 2, &task(7, 1))]);
    all_pass([0, 1].map(|rank| {
        master.rank(
            rank,
            2,
            &format!("{} MCA_bootstrap_job=one", task(rank, rank)),
        )
    }));
}

#[test]
fn a_rank_that_dies_before_all_have_come_may_start_again() {
    // The successor comes before the last rank, or after it.
    for (dying, order) in [(1, [1, 2]), (1, [2, 1]), (0, [0, 2])] {
        let master = Master::new();
        let mut ranks = BTreeMap::from([0, 1].map(|rank| (rank, master.rank(rank, 3, ""))));
        drop(master.call());
        thread::sleep(Duration::from_millis(500));
        let mut dead = ranks.remove(&dying).unwrap();
        dead.kill().unwrap();
        dead.wait().unwrap();
        for rank in order {
            ranks.insert(rank, master.rank(rank, 3, ""));
            thread::sleep(Duration::from_millis(200));
        }
        all_pass(ranks.into_values());
    }
}

#[test]
fn rank_0_gives_its_descriptors_back_for_the_transports() {
    let master = Master::new();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 40 && exec \"$0\" \"$@\"", PROGRAM]);
    let leader = start_rank_by(limited, &master.variables(0, 20));
    all_pass(std::iter::once(leader).chain((1..20).map(|rank| master.rank(rank, 20, ""))));
}

#[test]
fn two_hosts_meet_however_they_spell_rank_0s_and_two_jobs_of_one_host_do_not() {
    let Some(hosts) = Namespace::new().zip(Namespace::new()).map(<[_; 2]>::from) else {
        return;
    };
    // Two NICs, so that only joining tells each rank its own.
    for net in 0..2 {
        let link = format!("eth{net}");
        hosts[0].join(&link, &hosts[1], &link);
        for (host, number) in hosts.iter().zip(1..) {
            host.address(&link, &format!("10.9.{net}.{number}/24"));
        }
    }
    let start = |more: &str| {
        [(0, "localhost"), (1, "10.9.0.1")].map(|(rank, master)| {
            let variables = format!(
                "RANK={rank} WORLD_SIZE=2 MASTER_ADDR={master} MASTER_PORT=29500 MCA_mca_strict=true \
                 MCA_transport_nic_include=eth0,eth1 {more}"
            );
            start_rank_by(hosts[rank].command(PROGRAM), &variables)
        })
    };
    let folder = tempfile::tempdir().unwrap();
    let in_folder = format!("MCA_bootstrap_dir_path={}", folder.path().display());
    all_pass(start(""));
    all_pass(start(&in_folder));
    for rank in start(&format!(
        "{in_folder} LOCAL_WORLD_SIZE=2 MCA_bootstrap_timeout=500ms"
    )) {
        fails_with(rank, "if theirs is not, set bootstrap_job");
    }
}

type Stored = Arc<Mutex<BTreeMap<Vec<u8>, Vec<u8>>>>;

/// The requests of torch's `TCPStore` that the bootstrap makes.
fn serve(mut stream: &TcpStream, stored: &Stored) -> io::Result<()> {
    let take = move |len| {
        let (mut stream, mut bytes) = (stream, vec![0; len]);
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    let counted = move || take(u64::from_ne_bytes(take(8)?.try_into().unwrap()) as usize);
    loop {
        let reply = match take(1)?[0] {
            0 => take(4).map(|_| Vec::new())?,
            13 => take(4)?,
            1 => {
                let (key, value) = (counted()?, counted()?);
                stored.lock().unwrap().insert(key, value);
                Vec::new()
            }
            5 => {
                let key = take(8).and_then(|_| counted())?;
                vec![u8::from(!stored.lock().unwrap().contains_key(&key))]
            }
            3 => {
                let key = counted()?;
                let value = stored.lock().unwrap()[&key].clone();
                [&(value.len() as u64).to_ne_bytes()[..], &value].concat()
            }
            other => panic!("opcode {other}"),
        };
        stream.write_all(&reply)?;
    }
}

#[test]
fn a_store_holds_only_a_notice_and_that_of_a_killed_start_does_no_harm() {
    let (master, stored) = (Master::new(), Stored::default());
    let (listener, kept) = (master.listen(), Arc::clone(&stored));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let stored = Arc::clone(&kept);
            thread::spawn(move || serve(&stream, &stored));
        }
    });
    let lens = || Vec::from_iter(stored.lock().unwrap().values().map(Vec::len));
    let mut killed = master.rank(0, 2, "");
    while lens().is_empty() {
        assert_eq!(killed.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(5));
    }
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(matches!(lens()[..], [1..=64]), "{:?}", lens());
    // At the second start nothing says that there is a store, as when the program has made it.
    for more in ["TORCHELASTIC_USE_AGENT_STORE=True", ""] {
        let follower = master.rank(1, 2, more);
        thread::sleep(Duration::from_millis(100));
        all_pass([master.rank(0, 2, more), follower]);
        assert_eq!(lens(), [0]);
    }
}
