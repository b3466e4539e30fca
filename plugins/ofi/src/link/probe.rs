//! Asking a peer's host, without waiting, whether the peer still listens.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

/// Reads a `sockaddr_in` or `sockaddr_in6`.
fn socket_address(name: &[u8]) -> Option<SocketAddr> {
    let (&[low, high, port @ ..], rest) = name.split_first_chunk::<4>()?;
    let address: IpAddr = match i32::from(u16::from_ne_bytes([low, high])) {
        libc::AF_INET => (*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some((address, u16::from_be_bytes(port)).into())
}

/// Its connection stays open, so that a peer that is busy finds only one waiting.
#[derive(Default)]
pub(super) struct Probe(Option<OwnedFd>);

impl Probe {
    /// Whether the peer with this name, under a provider that uses sockets, is known to be gone.
    pub(super) fn is_refused(&mut self, name: &[u8]) -> bool {
        self.ask(name) == Some(Errno::CONNREFUSED)
    }

    fn ask(&mut self, name: &[u8]) -> Option<Errno> {
        let listener = socket_address(name)?;
        let family = match listener {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let open = || net::socket_with(family, SocketType::STREAM, flags, None).ok();
        let socket = self.0.take().or_else(open)?;
        // Each call after the first tells how that one stands.
        let error = match net::connect(&socket, &listener) {
            Ok(()) | Err(Errno::ISCONN) => net::recv(&socket, &mut [0], RecvFlags::empty()).err(),
            Err(error) => Some(error),
        };
        if matches!(
            error,
            Some(Errno::INPROGRESS | Errno::ALREADY | Errno::AGAIN)
        ) {
            self.0 = Some(socket);
        }
        error
    }
}
