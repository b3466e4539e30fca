//! Rank 0's listener, and the callers that have yet to say who they are.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};

use mca_core::Patience;
use mca_seal::{HANDSHAKE_LEN, Leader, PublicKey};
use mca_sys::explain;
use rustix::event::PollFlags;

use crate::protocol::{Answer, Call, Connection, Entry, GREETING, Job, Notice, PROMPT};
use crate::socket::{Socket, wait};
use crate::store::{self, Store};

/// How many more callers are held than ranks are expected. A further one pushes out the oldest.
const STRANGERS: usize = 64;

/// What is to be read from a caller next.
enum Caller {
    Opening(Socket),
    Request(Socket),
    Entry(Box<Connection>),
}

pub(super) struct Door {
    listener: TcpListener,
    address: SocketAddr,
    /// Where its notice is, and under which key.
    notice: Option<(Store, String)>,
    leader: Leader,
    greeting: Vec<u8>,
    /// Oldest first.
    callers: VecDeque<Caller>,
    arrived: Vec<(Connection, Entry)>,
    has_refused_a_token: bool,
}

impl Door {
    pub(super) fn open(job: &Job, patience: &mut Patience) -> Result<Self, String> {
        let failed = |error: io::Error| {
            format!(
                "rank 0 cannot listen for {}: {}",
                job.master(),
                explain(&error)
            )
        };
        let leader = Leader::new(job.token.clone())?;
        let mut call = Call::default();
        getrandom::fill(&mut call).map_err(|error| format!("no random numbers: {error}"))?;
        let direct = (!job.has_store).then(|| listen(master_ip(job), job.port));
        let (listener, key, notice) = match direct {
            Some(Ok(listener)) => (listener, leader.public_key(), None),
            Some(Err(error)) if error.kind() != ErrorKind::AddrInUse => return Err(failed(error)),
            // The program may have started torch's store itself.
            _ => {
                let mut store = reach_store(job, patience)?;
                let announced = announce(job, &mut store, (call, leader.public_key()), patience);
                (
                    announced.map_err(failed)?,
                    PublicKey::default(),
                    Some((store, job.key())),
                )
            }
        };
        listener.set_nonblocking(true).map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            listener,
            notice,
            leader,
            greeting: [&GREETING[..], &call, &key].concat(),
            callers: VecDeque::new(),
            arrived: Vec::new(),
            has_refused_a_token: false,
        })
    }

    /// For messages.
    pub(super) fn address(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("its port {}", self.address.port()),
            false => self.address.to_string(),
        }
    }

    pub(super) fn has_refused_a_token(&self) -> bool {
        self.has_refused_a_token
    }

    /// The next caller to prove itself and send its entry, or `None` once patience has run out.
    pub(super) fn next(
        &mut self,
        expected: usize,
        longest: u32,
        patience: &mut Patience,
    ) -> Result<Option<(Connection, Entry)>, String> {
        while self.arrived.is_empty() {
            let sockets = self.callers.iter().map(Caller::socket);
            if wait(
                sockets.chain([self.listener.as_fd()]),
                PollFlags::IN,
                patience,
            )
            .is_err()
            {
                return Ok(None);
            }
            for _ in 0..STRANGERS {
                match self.listener.accept() {
                    Ok((stream, _)) => self
                        .callers
                        .extend(Socket::new(stream).map(Caller::Opening)),
                    Err(error) if mca_sys::is_out_of_descriptors(&error) => {
                        return Err(format!(
                            "rank 0 needs a connection to each rank, but {}",
                            explain(&error)
                        ));
                    }
                    Err(_) => break,
                }
            }
            for caller in std::mem::take(&mut self.callers) {
                // A caller that breaks the protocol is dropped.
                let caller = self.advance(caller, longest, patience);
                self.callers.extend(caller.ok().flatten());
            }
            self.callers
                .drain(..self.callers.len().saturating_sub(expected + STRANGERS));
        }
        Ok(self.arrived.pop())
    }

    /// What it writes fits in any socket's buffer, so no caller can hold up the others.
    fn advance(
        &mut self,
        caller: Caller,
        longest: u32,
        patience: &mut Patience,
    ) -> io::Result<Option<Caller>> {
        Ok(match caller {
            Caller::Opening(mut socket) => match socket.try_read(store::opening().len())? {
                None => Some(Caller::Opening(socket)),
                Some(opening) if opening == store::opening() => {
                    socket.write(&self.greeting, patience)?;
                    Some(Caller::Request(socket))
                }
                Some(_) => None,
            },
            Caller::Request(mut socket) => match socket
                .try_read(HANDSHAKE_LEN)?
                .map(|it| self.leader.accept(&it))
            {
                None => Some(Caller::Request(socket)),
                Some(Some((channel, reply))) => {
                    socket.write(&reply, patience)?;
                    Some(Caller::Entry(Box::new(Connection::new(socket, channel))))
                }
                Some(None) => {
                    self.has_refused_a_token = true;
                    socket.write(&[0; HANDSHAKE_LEN], patience)?;
                    None
                }
            },
            Caller::Entry(mut peer) => match peer.try_receive(longest)? {
                None => Some(Caller::Entry(peer)),
                Some(entry) => {
                    let entry = postcard::from_bytes(&entry).map_err(io::Error::other)?;
                    self.arrived.push((*peer, entry));
                    None
                }
            },
        })
    }
}

/// Empties the notice, so that a later start does not call a port that may by then be someone else's.
impl Drop for Door {
    fn drop(&mut self) {
        if let Some((store, key)) = &mut self.notice {
            let mut patience = Patience::new(PROMPT);
            // Reading it back shows that the store has done so before the next notice comes.
            let _ = store
                .set(key, &[], &mut patience)
                .and_then(|()| store.get(key, &mut patience));
        }
    }
}

impl Caller {
    fn socket(&self) -> BorrowedFd<'_> {
        match self {
            Self::Opening(socket) | Self::Request(socket) => socket.as_fd(),
            Self::Entry(peer) => peer.as_fd(),
        }
    }
}

/// The one address that all ranks will call, if that is certain. A host's name may mean another one elsewhere.
fn master_ip(job: &Job) -> Option<IpAddr> {
    match &*job.host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        host => host.parse().ok(),
    }
}

/// Listens on `ip` if this host has it, as it has not behind address translation, and else on all its addresses.
fn listen(ip: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let mut listener = Err(ErrorKind::AddrNotAvailable.into());
    for ip in ip
        .into_iter()
        .chain([Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()])
    {
        listener = listener.or_else(|error: io::Error| match error.kind() {
            ErrorKind::AddrInUse => Err(error),
            _ => TcpListener::bind((ip, port)),
        });
    }
    listener
}

fn reach_store(job: &Job, patience: &mut Patience) -> Result<Store, String> {
    let mut brief = Patience::new(patience.timeout().min(PROMPT));
    let cause = match job.call_master(if job.has_store { patience } else { &mut brief }) {
        Ok(Answer::Store(store)) => return Ok(store),
        Ok(Answer::Leader(..)) => "another job's rank 0 listens there".to_owned(),
        Err(error) => explain(&error),
    };
    Err(match job.has_store {
        true => format!(
            "rank 0 cannot use torchrun's store at {}: {cause}. With a torch before 2.5, set bootstrap_dir_path",
            job.master()
        ),
        false => format!(
            "rank 0 cannot listen at {}, which is in use: {cause}. Choose another port",
            job.master()
        ),
    })
}

/// Listens on the address by which this host reaches the store, and says so there.
fn announce(
    job: &Job,
    store: &mut Store,
    (call, key): (Call, PublicKey),
    patience: &mut Patience,
) -> io::Result<TcpListener> {
    let ip = store.0.stream.local_addr()?.ip();
    // A host often knows its own name by an address that no other host can use.
    let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let is_usable = !is_link_local && (!ip.is_loopback() || job.is_one_host);
    let listener = listen(is_usable.then_some(ip), 0)?;
    let notice: Notice = (listener.local_addr()?, call, key);
    store.set(
        &job.key(),
        &postcard::to_stdvec(&notice).map_err(io::Error::other)?,
        patience,
    )?;
    Ok(listener)
}
