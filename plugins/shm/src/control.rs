//! The Unix sockets by which neighbours hand over files, wake each other and see each other die.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use mca_core::link::Identity;
use mca_sys::CloseOnFork;
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
const WAKE: u8 = 0;
const HELLO: u8 = 1;
const REGION: u8 = 2;
const SHORTAGE: u8 = 3;

pub(crate) type Socket = CloseOnFork<OwnedFd>;

/// What a neighbour said. The kernel drops a file that this process has no descriptor left for.
pub(crate) enum Note {
    Wake,
    /// Who it is, the secret that it knows, and its ring.
    Hello(u64, [u8; 16], Option<OwnedFd>),
    /// The number that a key will hold, and the region.
    Region(u64, Option<OwnedFd>),
    /// It gives this process up, for want of descriptors.
    Shortage,
}

fn socket() -> Result<Socket> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None).map(CloseOnFork::new)
}

fn address(id: u64) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("mca-shm-{id:016x}").as_bytes())
}

pub(crate) fn listen(id: u64) -> Result<Socket> {
    let listener = socket()?;
    net::bind(&listener, &address(id)?)?;
    net::listen(&listener, 4096)?;
    Ok(listener)
}

/// A connection to a process of the same user.
pub(crate) struct ControlSocket {
    socket: Socket,
    /// The other process, or 0 if it is in a PID namespace that this one cannot see.
    pub(crate) pid: i32,
}

impl ControlSocket {
    fn new(socket: Socket) -> Result<Self> {
        let (pid, uid) = credentials(socket.as_fd())?;
        if uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::ACCESS);
        }
        Ok(Self { socket, pid })
    }

    pub(crate) fn accept(listener: &Socket) -> Result<Self> {
        Self::new(CloseOnFork::new(net::accept_with(listener, FLAGS)?))
    }

    pub(crate) fn connect(id: u64) -> Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &address(id)?)?;
        Self::new(socket)
    }

    pub(crate) fn greet(&self, me: u64, them: Identity, ring: BorrowedFd<'_>) -> Result<()> {
        self.send(
            &[&[HELLO][..], &me.to_ne_bytes(), &them.secret].concat(),
            ring,
        )
    }

    pub(crate) fn share(&self, region: u64, file: BorrowedFd<'_>) -> Result<()> {
        self.send(&[&[REGION][..], &region.to_ne_bytes()].concat(), file)
    }

    /// A full socket will wake the neighbour anyway, and a closed one is noticed by reading it.
    #[cold]
    pub(crate) fn wake(&self) {
        let _ = net::send(&self.socket, &[WAKE], SendFlags::NOSIGNAL);
    }

    pub(crate) fn tell_shortage(&self) {
        let _ = net::send(&self.socket, &[SHORTAGE], SendFlags::NOSIGNAL);
    }

    /// What has come can still be read. The other end's next send fails.
    pub(crate) fn stop_hearing(&self) {
        let _ = net::shutdown(&self.socket, net::Shutdown::Read);
    }

    fn send(&self, bytes: &[u8], file: BorrowedFd<'_>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let files = [file];
        control.push(SendAncillaryMessage::ScmRights(&files));
        let bytes = [IoSlice::new(bytes)];
        net::sendmsg(&self.socket, &bytes, &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// The next note, or `None` for now. An error means that the connection has ended.
    pub(crate) fn receive(&self) -> Result<Option<Note>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = [0; 32];
        let into = &mut [IoSliceMut::new(&mut bytes)];
        let mut read = || net::recvmsg(&self.socket, into, &mut control, RecvFlags::CMSG_CLOEXEC);
        // A reset is reported once, ahead of what the neighbour sent before it.
        let received = match read() {
            Err(Errno::CONNRESET) => read(),
            received => received,
        };
        let len = match received {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            received => received?.bytes,
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let number = u64::from_ne_bytes(std::array::from_fn(|at| bytes[1 + at]));
        let secret = std::array::from_fn(|at| bytes[9 + at]);
        match (len, bytes[0]) {
            (0, _) => Err(Errno::CONNRESET),
            (1, WAKE) => Ok(Some(Note::Wake)),
            (1, SHORTAGE) => Ok(Some(Note::Shortage)),
            (25, HELLO) => Ok(Some(Note::Hello(number, secret, file))),
            (9, REGION) => Ok(Some(Note::Region(number, file))),
            _ => Err(Errno::PROTO),
        }
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The process and user at the other end of a Unix socket. rustix's own call cannot return the
/// process 0 that stands for one in another PID namespace.
#[allow(unsafe_code)]
fn credentials(socket: BorrowedFd<'_>) -> Result<(i32, u32)> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, into) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `into` points to `len` writable bytes.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len) } {
        0 => Ok((peer.pid, peer.uid)),
        _ => Err(Errno::NOTCONN),
    }
}
