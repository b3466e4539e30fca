//! How a handle that is dropped, perhaps on another thread, tells its endpoint.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

/// The name of what the caller has let go of.
#[derive(Debug)]
pub(crate) enum Dropped {
    Region(u64),
    Message(u64),
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    sender: Sender<Dropped>,
    /// Wakes the endpoint's driver, if it has one.
    pub(crate) waker: OnceLock<Waker>,
}

impl Mailbox {
    pub(crate) fn new() -> (Arc<Self>, Receiver<Dropped>) {
        let ((sender, receiver), waker) = (channel(), OnceLock::new());
        (Arc::new(Self { sender, waker }), receiver)
    }

    pub(crate) fn post(&self, dropped: Dropped) {
        if self.sender.send(dropped).is_ok()
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }
}
