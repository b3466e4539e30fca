//! The part of every rank but 0.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use mca_core::Patience;
use mca_seal::{Follower, HANDSHAKE_LEN};
use rustix::event::PollFlags;

use crate::protocol::{self, Answer, Connection, Job, Notice, PROMPT, Verdict};
use crate::socket::wait;
use crate::store::Store;

pub(crate) fn gather(
    job: &Job,
    peers: &mut Vec<Connection>,
    mine: &[u8],
    patience: &mut Patience,
) -> Verdict {
    let (rank, timeout) = (job.rank, patience.timeout());
    let entry = postcard::to_stdvec(&(&job.name, job.size, rank, mine))
        .map_err(|error| error.to_string())?;
    let mut store = None;
    let leader = match peers.first_mut() {
        Some(leader) => leader,
        None => loop {
            // Until rank 0 is up its name may not resolve, and the store may hold an earlier start's notice.
            let cause = match find_leader(job, &mut store, patience) {
                Ok(leader) => break peers.push_mut(leader),
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    return Err(error.to_string());
                }
                Err(error) => mca_sys::explain(&error),
            };
            let Some(pause) = patience.pause() else {
                return Err(format!(
                    "rank {rank} waited {timeout:?} (bootstrap_timeout) for rank 0 at {}: {cause}. Check \
                     that rank 0 has started, and that no firewall is in the way",
                    job.master()
                ));
            };
            std::thread::sleep(pause);
        },
    };
    converse(leader, &entry, patience).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => format!(
            "rank {rank} waited {timeout:?} (bootstrap_timeout) for the other ranks to reach rank 0, which \
             will name them. Check that all {} have started",
            job.size
        ),
        _ => format!("rank {rank} lost rank 0 while the job was starting: {error}"),
    })?
}

fn converse(leader: &mut Connection, entry: &[u8], patience: &mut Patience) -> io::Result<Verdict> {
    leader.send(entry, patience)?;
    loop {
        match leader.try_receive(u32::MAX)? {
            Some(verdict) => return postcard::from_bytes(&verdict).map_err(io::Error::other),
            None => wait([leader.as_fd()], PollFlags::IN, patience)?,
        }
    }
}

/// One attempt. `InvalidInput` says that another would fail too.
fn find_leader(
    job: &Job,
    kept: &mut Option<Store>,
    patience: &mut Patience,
) -> io::Result<Connection> {
    let answer = match kept.take() {
        Some(store) => Answer::Store(store),
        None => job.call_master(patience)?,
    };
    let (mut socket, key) = match answer {
        Answer::Leader(socket, _, key) => (socket, key),
        Answer::Store(mut store) => {
            let notice = store.get(&job.key(), patience)?;
            let notice = notice.and_then(|bytes| postcard::from_bytes::<Notice>(&bytes).ok());
            let master = kept.insert(store).0.stream.peer_addr()?;
            let (mut address, call, key) =
                notice.ok_or_else(|| io::Error::other("it has not come to the store"))?;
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
    let channel = follower.finish(&reply).ok_or_else(|| {
        let why = format!(
            "rank {} and rank 0 have different tokens, or only one has any; give every rank the same \
             key file in transport_token_file, or none",
            job.rank
        );
        io::Error::new(ErrorKind::InvalidInput, why)
    })?;
    Ok(Connection::new(socket, channel))
}
