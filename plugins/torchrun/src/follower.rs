//! The part of every rank but 0.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use mca_core::Patience;
use mca_seal::{Follower, HANDSHAKE_LEN};
use mca_sys::{explain, wait_for_input};

use crate::protocol::{self, Answer, Connection, Entry, Job, Notice, PROMPT, Verdict};
use crate::store::Store;

pub(crate) fn gather(
    job: &Job,
    peers: &mut Vec<Connection>,
    mine: &[u8],
    patience: &mut Patience,
) -> Verdict {
    let (rank, size, timeout) = (job.rank, job.size, patience.timeout());
    let entry = Entry {
        job: job.name.clone(),
        size,
        rank,
        data: mine.to_vec(),
    };
    let entry = postcard::to_stdvec(&entry).map_err(|error| error.to_string())?;
    let failed = |error: io::Error| match error.kind() {
        ErrorKind::TimedOut => format!(
            "rank {rank} waited {timeout:?} (bootstrap_timeout) for the other ranks to reach rank 0, which \
             will name them. Check that all {size} have started"
        ),
        _ => format!("rank {rank} lost rank 0 while the job was starting: {error}"),
    };
    if let Some(leader) = peers.first_mut() {
        return converse(leader, &entry, patience).map_err(failed)?;
    }
    let mut store = None;
    loop {
        // Until rank 0 is up its name may not resolve, and the store may hold an earlier start's notice.
        let cause = match find_leader(job, &mut store, patience) {
            Ok(Some(mut leader)) => match converse(&mut leader, &entry, patience) {
                // It may be started again.
                Err(error) if error.kind() != ErrorKind::TimedOut => error,
                verdict => {
                    peers.push(leader);
                    return verdict.map_err(failed)?;
                }
            },
            Ok(None) => {
                return Err(format!(
                    "rank {rank} and rank 0 have different tokens, or only one has any; give every rank \
                     the same key file in transport_token_file, or none"
                ));
            }
            Err(error) => error,
        };
        let Some(pause) = patience.pause() else {
            return Err(format!(
                "rank {rank} waited {timeout:?} (bootstrap_timeout) for rank 0 at {}: {}. Check that \
                 rank 0 has started, and that no firewall is in the way",
                job.master(),
                explain(&cause)
            ));
        };
        std::thread::sleep(pause);
    }
}

fn converse(leader: &mut Connection, entry: &[u8], patience: &mut Patience) -> io::Result<Verdict> {
    leader.send(entry, patience)?;
    loop {
        match leader.try_receive(usize::MAX)? {
            Some(verdict) => return postcard::from_bytes(&verdict).map_err(io::Error::other),
            None => wait_for_input([leader.as_fd()], patience)?,
        }
    }
}

/// One attempt. `None` if rank 0 has another token.
fn find_leader(
    job: &Job,
    kept: &mut Option<Store>,
    patience: &mut Patience,
) -> io::Result<Option<Connection>> {
    let answer = match kept.take() {
        Some(store) => Answer::Store(store),
        None => job.call_master(patience)?,
    };
    let (mut socket, key) = match answer {
        Answer::Leader(socket, _, key) => (socket, key),
        Answer::Store(mut store) => {
            let notice = store.get(&job.key(), patience)?;
            let notice = notice.and_then(|bytes| postcard::from_bytes::<Notice>(&bytes).ok());
            let master = kept.insert(store).0.peer_addr()?;
            let Some(Notice {
                mut address,
                call,
                key,
            }) = notice
            else {
                return Err(io::Error::other(format!(
                    "it has not come to the store for the job named {:?} (bootstrap_job)",
                    job.name
                )));
            };
            // Rank 0 is on the store's host, and does not know by what address others reach that.
            if address.ip().is_unspecified() {
                let port = address.port();
                address = master;
                address.set_port(port);
            }
            let at = |cause: &dyn std::fmt::Display| {
                io::Error::other(format!("the store says {address}, but {cause}"))
            };
            let mut brief = Patience::new(patience.timeout().min(PROMPT));
            match protocol::call([address], &mut brief).map_err(|error| at(&error))? {
                Answer::Leader(socket, heard, _) if heard == call => (socket, key),
                _ => return Err(at(&"something else listens there")),
            }
        }
    };
    let (follower, request) = Follower::new(&key, job.token.as_ref()).map_err(io::Error::other)?;
    socket.write(&request, patience)?;
    let reply = socket.read(HANDSHAKE_LEN, patience)?;
    let channel = follower.finish(&reply);
    Ok(channel.map(|channel| Connection::new(socket, channel)))
}
