//! Where rank 0 listens: at the master's address if that is free, and else on a port that it leaves in the store.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use mca_core::Patience;
use mca_seal::PublicKey;
use mca_sys::explain;

use super::notice::Posted;
use crate::protocol::{Answer, Call, GREETING, Job, Notice, PROMPT};
use crate::store::Store;

pub(super) struct Listener {
    pub(super) socket: TcpListener,
    /// What it says to each caller.
    pub(super) greeting: Vec<u8>,
    address: SocketAddr,
    _notice: Option<Posted>,
}

impl Listener {
    pub(super) fn open(job: &Job, key: PublicKey, patience: &mut Patience) -> Result<Self, String> {
        let failed = |error| {
            format!(
                "rank 0 cannot listen for {}: {}",
                job.master(),
                explain(&error)
            )
        };
        let mut call = Call::default();
        getrandom::fill(&mut call).map_err(|error| format!("no random numbers: {error}"))?;
        let (socket, key, notice) = match (!job.has_store).then(|| listen(only_ip(job), job.port)) {
            Some(Ok(socket)) => (socket, key, None),
            Some(Err(error)) if error.kind() != ErrorKind::AddrInUse => return Err(failed(error)),
            // The program may have started torch's store itself.
            _ => {
                let store = reach_store(job, patience)?;
                let socket = listen_beside(&store, job).map_err(failed)?;
                let address = socket.local_addr().map_err(failed)?;
                let notice =
                    Posted::new(store, job.key(), &Notice { address, call, key }, patience);
                (socket, PublicKey::default(), Some(notice.map_err(failed)?))
            }
        };
        socket.set_nonblocking(true).map_err(failed)?;
        Ok(Self {
            address: socket.local_addr().map_err(failed)?,
            socket,
            greeting: [&GREETING[..], &call, &key].concat(),
            _notice: notice,
        })
    }

    /// For messages.
    pub(super) fn address(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("its port {}", self.address.port()),
            false => format!("{}, the only address on which it listens", self.address),
        }
    }
}

/// The one address that all ranks will call, if that is certain. Other hosts may be given another for this one.
fn only_ip(job: &Job) -> Option<IpAddr> {
    match &*job.host {
        _ if !job.is_one_host => None,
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

/// Listens on the address by which this host reaches the store.
fn listen_beside(store: &Store, job: &Job) -> io::Result<TcpListener> {
    let ip = store.0.local_addr()?.ip();
    // A host often knows its own name by an address that no other host can use.
    let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let is_usable = !is_link_local && (!ip.is_loopback() || job.is_one_host);
    listen(is_usable.then_some(ip), 0)
}
