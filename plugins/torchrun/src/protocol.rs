//! What rank 0 and the others say to each other.
//!
//! | Follower | Rank 0 | |
//! |---|---|---|
//! | the store's opening | | so that a store would answer too |
//! | | `GREETING`, its call, its public key | zeros for a key that is in the store |
//! | Noise's request | Noise's reply, or zeros for a wrong token | |
//! | an `Entry` | a `Verdict` | in each round, as frames of the channel |

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mca_core::Patience;
use mca_seal::{BadFrame, Channel, PublicKey, Token};
use mca_sys::Socket;
use serde::{Deserialize, Serialize};

use crate::store::{self, Store};

pub(crate) const GREETING: [u8; 4] = *b"mca1";
/// How long to wait for an answer from a port that may be a stranger's.
pub(crate) const PROMPT: Duration = Duration::from_secs(5);
/// Long enough for the kernel to send a lost SYN twice more. Callers try again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// A random number that tells rank 0's listener from a later one on the same port.
pub(crate) type Call = [u8; 8];

/// What rank 0 leaves in the store.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) address: SocketAddr,
    pub(crate) call: Call,
    pub(crate) key: PublicKey,
}

/// What a rank says in a round.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) job: String,
    pub(crate) size: u32,
    pub(crate) rank: u32,
    pub(crate) data: Vec<u8>,
}

/// Every rank's data, or why the job cannot start.
pub(crate) type Verdict = Result<Vec<Vec<u8>>, String>;

pub(crate) struct Job {
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) is_one_host: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Whether torchrun's agent is known to serve at the address.
    pub(crate) has_store: bool,
    pub(crate) name: String,
    pub(crate) token: Option<Token>,
}

/// Who has answered a call.
pub(crate) enum Answer {
    Store(Store),
    Leader(Socket, Call, PublicKey),
}

impl Job {
    /// Rank 0 overwrites it at each start, so it needs no count of restarts, on which hosts can disagree.
    pub(crate) fn key(&self) -> String {
        format!("/mca/1/{}/leader", self.name)
    }

    /// For messages.
    pub(crate) fn master(&self) -> String {
        format!("MASTER_ADDR={} MASTER_PORT={}", self.host, self.port)
    }

    pub(crate) fn call_master(&self, patience: &mut Patience) -> io::Result<Answer> {
        call((&*self.host, self.port).to_socket_addrs()?, patience)
    }
}

pub(crate) fn call(
    addresses: impl IntoIterator<Item = SocketAddr>,
    patience: &mut Patience,
) -> io::Result<Answer> {
    let mut socket = Socket::connect(addresses, patience.timeout().min(CONNECT_TIMEOUT))?;
    socket.write(&store::opening(), patience)?;
    match socket.read_array(patience)? {
        store::PONG => Ok(Answer::Store(Store(socket))),
        GREETING => {
            let (call, key) = (socket.read_array(patience)?, socket.read_array(patience)?);
            Ok(Answer::Leader(socket, call, key))
        }
        _ => Err(io::Error::other(
            "what listens there is neither rank 0 nor torch's store",
        )),
    }
}

/// A connection whose handshake is done.
pub(crate) struct Connection {
    socket: Socket,
    channel: Channel,
}

impl Connection {
    pub(crate) fn new(socket: Socket, channel: Channel) -> Self {
        Self { socket, channel }
    }

    pub(crate) fn send(&mut self, message: &[u8], patience: &mut Patience) -> io::Result<()> {
        let frame = self.channel.frame(message).map_err(io::Error::other)?;
        self.socket.write(&frame, patience)
    }

    /// The next message, if it has all come and is at most `longest`.
    pub(crate) fn try_receive(&mut self, longest: usize) -> io::Result<Option<Vec<u8>>> {
        while let Some(part) = self.socket.try_read(self.channel.wanted())? {
            match self.channel.unframe(&part, longest) {
                Ok(None) => {}
                Ok(message) => return Ok(message),
                Err(BadFrame::Damaged) => {
                    return Err(io::Error::other("a message was damaged on its way"));
                }
                Err(BadFrame::Length) => return Err(io::Error::other("its card is too long")),
            }
        }
        Ok(None)
    }

    /// At rank 0, the follower's entry, if it has all come.
    pub(crate) fn try_entry(&mut self) -> io::Result<Option<Entry>> {
        const LONGEST: usize = 1 << 20;
        let entry = self
            .try_receive(LONGEST)?
            .map(|it| postcard::from_bytes(&it));
        entry.transpose().map_err(io::Error::other)
    }

    /// Whether a follower that has sent its entry is still waiting, as it does in silence.
    pub(crate) fn is_waiting(&mut self) -> bool {
        matches!(self.try_entry(), Ok(None))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
