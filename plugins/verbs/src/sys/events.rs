//! What a device reports outside its completion queues.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::{io, ptr};

use rdma_sys::{self as ibv, ibv_event_type as Kind};

use super::{Completions, Device, checked, failure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// The state, LID or GID table of the port with this number has changed.
    Port(u8),
    /// The queue pair with this number has failed.
    Broken(u32),
    /// It has stopped, and all its shared receive buffers are in the completion queue.
    Drained(u32),
    /// The device, the completion queue or the shared receive queue has failed for good.
    Fatal,
}

/// A device's events, and one descriptor to sleep on for those and for completions.
pub(crate) struct Events {
    either: OwnedFd,
    device: Arc<Device>,
}

impl Events {
    pub(crate) fn new(completions: &Completions) -> Result<Self, String> {
        const DOING: &str = "watch the device's events";
        let device = Arc::clone(&completions.device);
        // SAFETY: the device is open, and a new descriptor has no other owner.
        unsafe {
            let events = (*device.context.raw()).async_fd;
            checked(libc::fcntl(events, libc::F_SETFL, libc::O_NONBLOCK), DOING)?;
            let either = match libc::epoll_create1(libc::EPOLL_CLOEXEC) {
                -1 => return Err(failure(DOING, &io::Error::last_os_error())),
                made => OwnedFd::from_raw_fd(made),
            };
            for watched in [events, completions.descriptor().as_raw_fd()] {
                let mut interest = libc::epoll_event {
                    events: libc::EPOLLIN as u32,
                    u64: 0,
                };
                checked(
                    libc::epoll_ctl(
                        either.as_raw_fd(),
                        libc::EPOLL_CTL_ADD,
                        watched,
                        &mut interest,
                    ),
                    DOING,
                )?;
            }
            Ok(Self { either, device })
        }
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.either.as_fd()
    }

    /// Appends the events that wait. Each is acknowledged, or destroying its object would block.
    pub(crate) fn poll(&self, into: &mut Vec<Event>) {
        let mut room = MaybeUninit::<ibv::ibv_async_event>::uninit();
        let event = room.as_mut_ptr();
        // SAFETY: the device is open and does not block, and an event is acknowledged once, after its use.
        unsafe {
            while ibv::ibv_get_async_event(self.device.context.raw(), event) == 0 {
                into.extend(read(event));
                ibv::ibv_ack_async_event(event);
            }
        }
    }
}

/// `event` must be filled in, and not yet acknowledged.
unsafe fn read(event: *const ibv::ibv_async_event) -> Option<Event> {
    use Kind::*;
    // SAFETY: the kind says which element is set, and a queue pair outlives its unacknowledged events. The kind is
    // read as a number, since a later library may have more of them.
    unsafe {
        let kind: u32 = ptr::read((&raw const (*event).event_type).cast());
        let is_among = |kinds: &[Kind]| kinds.iter().any(|&known| known as u32 == kind);
        if is_among(&[
            IBV_EVENT_PORT_ACTIVE,
            IBV_EVENT_PORT_ERR,
            IBV_EVENT_LID_CHANGE,
            IBV_EVENT_GID_CHANGE,
        ]) {
            u8::try_from((*event).element.port_num)
                .ok()
                .map(Event::Port)
        } else if is_among(&[
            IBV_EVENT_QP_FATAL,
            IBV_EVENT_QP_REQ_ERR,
            IBV_EVENT_QP_ACCESS_ERR,
        ]) {
            Some(Event::Broken((*(*event).element.qp).qp_num))
        } else if is_among(&[IBV_EVENT_QP_LAST_WQE_REACHED]) {
            Some(Event::Drained((*(*event).element.qp).qp_num))
        } else {
            is_among(&[IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR])
                .then_some(Event::Fatal)
        }
    }
}
