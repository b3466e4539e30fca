//! A completion queue, and the channel on which to sleep for it.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

use rdma_sys as ibv;

use super::{Device, Owned, checked, failure};

const BATCH: usize = 32;

pub(crate) struct Completions {
    pub(super) queue: Owned<ibv::ibv_cq>,
    channel: Owned<ibv::ibv_comp_channel>,
    pub(super) device: Arc<Device>,
}

/// The end of one work request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    pub(crate) queue: u32,
    pub(crate) len: usize,
    status: u32,
}

impl Completion {
    /// What went wrong, if anything did.
    pub(crate) fn error(&self) -> Option<String> {
        let meaning = match self.status {
            ibv::ibv_wc_status::IBV_WC_SUCCESS => return None,
            ibv::ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                "the peer has gone, or its port cannot be reached"
            }
            ibv::ibv_wc_status::IBV_WC_REM_ACCESS_ERR => "the peer refused access to its memory",
            _ => "the connection broke",
        };
        // SAFETY: it returns constant text for any status.
        let status = unsafe { CStr::from_ptr(ibv::ibv_wc_status_str(self.status)) };
        Some(format!("{meaning} ({})", status.to_string_lossy()))
    }
}

impl Completions {
    pub(crate) fn new(device: &Arc<Device>, entries: u32) -> Result<Arc<Self>, String> {
        let context = device.context.raw();
        // SAFETY: the device is open, and each object is checked before it is used.
        unsafe {
            let channel = ibv::ibv_create_comp_channel(context);
            let channel = Owned::new(
                channel,
                ibv::ibv_destroy_comp_channel,
                "make a completion channel",
            )?;
            if libc::fcntl((*channel.raw()).fd, libc::F_SETFL, libc::O_NONBLOCK) != 0 {
                return Err(failure(
                    "set up the completion channel",
                    &io::Error::last_os_error(),
                ));
            }
            let queue =
                ibv::ibv_create_cq(context, entries as i32, ptr::null_mut(), channel.raw(), 0);
            let queue = Owned::new(queue, ibv::ibv_destroy_cq, "make a completion queue")?;
            Ok(Arc::new(Self {
                queue,
                channel,
                device: Arc::clone(device),
            }))
        }
    }

    /// Appends a batch of completions, and tells whether that emptied the queue.
    pub(crate) fn poll(&self, into: &mut Vec<Completion>) -> Result<bool, String> {
        let mut batch = [const { MaybeUninit::<ibv::ibv_wc>::uninit() }; BATCH];
        // SAFETY: the queue is live, and the batch has room.
        let count =
            unsafe { ibv::ibv_poll_cq(self.queue.raw(), BATCH as i32, batch.as_mut_ptr().cast()) };
        let count =
            usize::try_from(count).map_err(|_| "the device's completion queue has failed")?;
        into.extend(batch[..count].iter().map(MaybeUninit::as_ptr).map(|entry| {
            // SAFETY: the driver fills in these fields, but for the length of a send or a failure.
            unsafe {
                let received =
                    (*entry).status == 0 && (*entry).opcode == ibv::ibv_wc_opcode::IBV_WC_RECV;
                let len = if received {
                    (*entry).byte_len as usize
                } else {
                    0
                };
                Completion {
                    id: (*entry).wr_id,
                    queue: (*entry).qp_num,
                    len,
                    status: (*entry).status,
                }
            }
        }));
        Ok(count < BATCH)
    }

    /// Clears the descriptor, and has it turn readable on the next completion. Earlier ones need a poll.
    pub(crate) fn arm(&self) -> Result<(), String> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and does not block.
        unsafe {
            while ibv::ibv_get_cq_event(self.channel.raw(), &mut queue, &mut context) == 0 {
                ibv::ibv_ack_cq_events(queue, 1);
            }
            checked(
                ibv::ibv_req_notify_cq(self.queue.raw(), 0),
                "ask for a wake-up",
            )
        }
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}
