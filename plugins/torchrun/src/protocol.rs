//! What rank 0 and the others say to each other.
//!
//! | Follower | Rank 0 | |
//! |---|---|---|
//! | the store's opening | | so that a store would answer too |
//! | | `GREETING`, its call, its public key | zeros for a key that is in the store |
//! | Noise's request | Noise's reply, or zeros for a wrong token | |
//! | an `Entry` | a `Verdict` | in each round, sealed, after their sealed length |

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mca_core::Patience;
use mca_seal::{Channel, PublicKey, Token};

use crate::socket::Socket;
use crate::store::{self, Store};

pub(crate) const GREETING: [u8; 4] = *b"mca1";
/// How long to wait for an answer from a port that may be a stranger's.
pub(crate) const PROMPT: Duration = Duration::from_secs(5);

/// A random number that tells rank 0's listener from a later one on the same port.
pub(crate) type Call = [u8; 8];
/// What rank 0 leaves in the store.
pub(crate) type Notice = (SocketAddr, Call, PublicKey);
/// The job's name, its size, the rank and its data.
pub(crate) type Entry = (String, u32, u32, Vec<u8>);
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
    let mut socket = Socket::connect(addresses, patience)?;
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
    /// The length of the message that is arriving.
    len: Option<usize>,
}

impl Connection {
    pub(crate) fn new(socket: Socket, channel: Channel) -> Self {
        Self {
            socket,
            channel,
            len: None,
        }
    }

    pub(crate) fn send(&mut self, message: &[u8], patience: &mut Patience) -> io::Result<()> {
        let len = u32::try_from(message.len()).map_err(io::Error::other)?;
        let mut seal = |bytes| self.channel.seal(bytes).map_err(io::Error::other);
        let len = len.to_le_bytes();
        let sealed = [seal(&len)?, seal(message)?].concat();
        self.socket.write(&sealed, patience)
    }

    /// The next message, if it has all come and is at most `longest`.
    pub(crate) fn try_receive(&mut self, longest: u32) -> io::Result<Option<Vec<u8>>> {
        loop {
            let len = self.len.unwrap_or(size_of::<u32>());
            let Some(sealed) = self.socket.try_read(Channel::sealed_len(len))? else {
                return Ok(None);
            };
            let plain = self.channel.open(&sealed).map_err(io::Error::other)?;
            if self.len.take().is_some() {
                return Ok(Some(plain));
            }
            let len = plain.try_into().map(u32::from_le_bytes).ok();
            let len = len.filter(|&len| len <= longest);
            self.len = Some(len.ok_or_else(|| io::Error::other("its card is too long"))? as usize);
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
