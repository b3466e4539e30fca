//! Why a peer fails, and the words for it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mca_core::link::{Departure, LinkError};
use mca_sys::is_out_of_descriptors;
use rustix::io::Errno;

use crate::sockets::explain;

#[derive(Debug)]
pub(crate) enum Fault {
    Closed,
    /// It closed our connection before its hello.
    Unanswered,
    /// It had no descriptor for our connection.
    Refused,
    /// Its host answered our connection with a reset.
    NotListening(io::Error),
    Io(io::Error),
}

impl Fault {
    pub(crate) fn departure(&self) -> Departure {
        match self {
            Self::Io(error) if is_out_of_descriptors(error) => Departure::NoDescriptor,
            Self::Io(_) => Departure::Lost,
            _ => Departure::Closed,
        }
    }

    pub(crate) fn describe(&self, peer: SocketAddr, interface: &str) -> LinkError {
        let text = |why: &str| format!("tcp to {peer} by {interface}: {why}");
        match self {
            Self::Closed => LinkError::hang_up(text("the peer closed the connection")),
            Self::Unanswered => LinkError::hang_up(text(
                "the peer closed the connection without answering; it has exited or dropped this \
                 endpoint, or its card is out of date",
            )),
            Self::Refused => LinkError::new(text(
                "the peer has no file descriptor left; raise its `ulimit -n`",
            )),
            Self::NotListening(error) => LinkError::hang_up(text(&explain(error))),
            Self::Io(error) => LinkError::new(text(&explain(error))),
        }
    }
}

impl From<Departure> for Fault {
    fn from(departure: Departure) -> Self {
        match departure {
            Departure::Closed => Self::Closed,
            Departure::NoDescriptor => Self::Io(Errno::MFILE.into()),
            Departure::Lost => {
                Self::Io(io::Error::other("its connection broke before it was added"))
            }
        }
    }
}

pub(crate) fn hung_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}
