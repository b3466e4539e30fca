//! The socket calls that neither rustix nor socket2 wraps.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// How many written bytes the peer's kernel has not acknowledged.
pub(crate) fn unacknowledged(socket: BorrowedFd<'_>) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: on a socket this request is SIOCOUTQ, which writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    usize::try_from(count).unwrap_or(0)
}

/// How many written bytes this kernel has not sent.
pub(crate) fn unsent(socket: BorrowedFd<'_>) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: the request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut count) };
    usize::try_from(count).unwrap_or(0)
}

/// Makes the socket count as full while this many bytes are unsent. 0 is the host's default.
pub(crate) fn limit_unsent(socket: BorrowedFd<'_>, bytes: usize) {
    let bytes = bytes as libc::c_int;
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes);
}

/// Lets connections to different peers share a source port. Without it they only run out sooner.
pub(crate) fn choose_port_at_connect(socket: BorrowedFd<'_>) {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
}

fn set_option(socket: BorrowedFd<'_>, level: libc::c_int, name: libc::c_int, value: libc::c_int) {
    let (start, len) = ((&raw const value).cast(), size_of_val(&value));
    // SAFETY: the kernel reads at most `len` bytes.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            start,
            len as libc::socklen_t,
        )
    };
}

/// Whether the peer's host has answered nothing for `limit`, though it was asked.
///
/// `TCP_USER_TIMEOUT` would also end a connection to a live receiver that does not read for a
/// while. Such a receiver's kernel answers every window probe, so it passes this test.
pub(crate) fn is_cut(socket: BorrowedFd<'_>, limit: Duration) -> bool {
    // SAFETY: the struct holds only integers.
    let info: libc::tcp_info = unsafe { tcp_info(socket, std::mem::zeroed()) };
    // An answer to the very latest packet may still be on its way.
    let overdue_ms = 100..info.tcpi_last_ack_recv;
    let resent_in_vain =
        info.tcpi_retransmits > 0 && overdue_ms.contains(&info.tcpi_last_data_sent);
    let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
    silence >= limit && (resent_in_vain || info.tcpi_probes > 1)
}

/// How much data a full segment carries.
pub(crate) fn segment_size(socket: BorrowedFd<'_>) -> usize {
    // SAFETY: the struct holds only integers.
    let info: libc::tcp_info = unsafe { tcp_info(socket, std::mem::zeroed()) };
    info.tcpi_snd_mss as usize
}

/// Whether no segment has come, not even a reset. False if the kernel does not count them.
pub(crate) fn has_heard_nothing(socket: BorrowedFd<'_>) -> bool {
    // `tcp_info` as far as `tcpi_segs_in`, which not every C library declares.
    // SAFETY: it holds only integers.
    let info = unsafe { tcp_info(socket, [u32::MAX; 36]) };
    info[35] == 0
}

/// `info`, with as much of it filled in as the kernel has.
///
/// # Safety
///
/// Any bytes must be a valid `T`.
unsafe fn tcp_info<T>(socket: BorrowedFd<'_>, mut info: T) -> T {
    let mut len = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut len,
        )
    };
    info
}
