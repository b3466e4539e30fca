//! The examples of `mca-runtime`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use crate::{Running, TRANSPORTS, command, job, rank};

#[test]
fn the_service_outlives_workers_that_close_and_workers_that_are_killed() {
    for (transports, best) in [("shm,tcp", "shm"), ("tcp", "tcp")] {
        let folder = tempfile::tempdir().unwrap();
        let start = |role, address: &str| {
            let program = [env!("CARGO_BIN_EXE_example-service"), role, address];
            Running::start(&mut command(&program, transports, folder.path()))
        };
        let mut server = start("serve", "127.0.0.1:0");
        let mut log = server.lines();
        let address = log.next().unwrap().replace("listening on ", "");
        let key_file = folder.path().join("mca/token").metadata().unwrap();
        assert_eq!(key_file.permissions().mode() & 0o777, 0o600);

        let mut doomed = start("call", &address);
        let mut said = doomed.lines();
        assert_eq!(said.next().unwrap(), format!("connected over {best}"));
        assert_eq!(said.next().unwrap(), "8 bytes came back reversed");
        drop(doomed);
        assert!(log.next().unwrap().starts_with("worker 0 left: peer 0 "));

        for worker in [(); 2].map(|()| start("call", &address)) {
            assert_eq!(worker.output()[3], "67108864 bytes came back reversed");
            assert!(log.next().unwrap().contains("has closed"));
        }
    }
}

#[test]
fn the_allreduce_gives_every_rank_the_sum() {
    for (transport, size) in [("shm", 1), ("shm", 4), ("tcp", 2), ("tcp", 3)] {
        let outputs = job(&[env!("CARGO_BIN_EXE_example-allreduce")], transport, size);
        for (rank, lines) in outputs.iter().enumerate() {
            assert_eq!(
                lines[2],
                format!("rank {rank} has the sum of 1048576 items")
            );
        }
    }
}

#[test]
fn the_kv_pull_needs_no_room_for_a_second_cache() {
    // A cache is 128,000 KiB. The second limit keeps out shared memory of that size.
    let limited = "ulimit -d 160000; ulimit -f 20000; exec $0";
    for transport in TRANSPORTS {
        let program = [
            "/bin/sh",
            "-c",
            limited,
            env!("CARGO_BIN_EXE_example-kv-pull"),
        ];
        let outputs = job(&program, transport, 2);
        assert!(outputs[0][0].starts_with("rank 0 computed"));
        assert!(outputs[1][0].starts_with("rank 1 pulled 2000 blocks"));
    }
}

#[test]
fn the_shuffle_goes_on_without_a_rank_that_is_killed() {
    for transport in TRANSPORTS {
        let (folder, program) = (
            tempfile::tempdir().unwrap(),
            env!("CARGO_BIN_EXE_example-shuffle"),
        );
        let rank = |index| rank(&[program], transport, folder.path(), index, 4);
        // Its output does not fit this pipe, so the job cannot finish before the kill.
        let (reader, writer) = std::io::pipe().unwrap();
        rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
        let victim = Running::start(rank(3).stdout(writer));
        let survivors = [0, 1, 2].map(|index| Running::start(&mut rank(index)));
        let mut reader = BufReader::with_capacity(1, reader);
        assert!(reader.read_line(&mut String::new()).unwrap() > 0);
        drop(victim);
        for lines in survivors.map(Running::output) {
            let losses = Vec::from_iter(lines.iter().filter(|line| line.contains("goes on")));
            assert!(
                losses.len() == 1 && losses[0].contains("peer 3 was lost"),
                "{losses:?}"
            );
            assert!(lines.last().unwrap().ends_with("from 3 ranks in round 299"));
        }
    }
}
