//! A request as a future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use mca_msg::engine::Engine;
use mca_msg::{Completion, Request, TransferError};

use super::lock::Lock;
use super::machine::{Key, Machine, Users};

/// A request that has started. It is a future on any executor.
///
/// Dropping it cancels it. A receive then loses no message: one that it had matched goes to the next
/// receive. A send is taken back unless it has left or its receive has begun. What cannot be undone
/// runs on, and its buffer is dropped when no link uses it.
#[must_use = "dropping it cancels the request; `detach` lets it run on"]
pub struct Pending {
    pub(super) users: Arc<Users>,
    /// `None` once it has been collected, and in a forked child.
    pub(super) request: Option<Request>,
}

impl Pending {
    /// Blocks this thread until it has finished. Unless there is a progress thread, it [makes the
    /// progress](Self::drive) itself.
    pub fn wait(mut self) -> Completion {
        if self.users.thread.is_none()
            && let Some(done) = self.drive(Duration::MAX, || true)
        {
            return done;
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(done) => return done,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// As [`Endpoint::retract`](crate::Endpoint::retract). Its completion then says what happened,
    /// and hands the buffer back.
    pub fn retract(&self) {
        self.ask(Engine::retract);
    }

    /// As [`Endpoint::recall`](crate::Endpoint::recall).
    pub fn recall(&self) {
        self.ask(Engine::recall);
    }

    /// Cancels it as dropping it does, for a caller that can still reach its memory. It ends as
    /// [`TransferError::Cancelled`], and with no buffer, once nothing uses that memory. One that has
    /// already timed out stays so.
    pub fn forfeit(&self) {
        self.ask(Engine::forfeit);
    }

    fn ask(&self, how: fn(&mut Engine, Request)) {
        if let Ok((lock, request)) = self.target() {
            lock.call(None, |machine| how(machine.endpoint.engine(), request));
        }
    }

    /// Lets it run on with no completion.
    pub fn detach(mut self) {
        self.end(Engine::release);
    }

    /// Its completion, if it has finished. Whoever waited for that has been woken.
    #[inline]
    pub(super) fn collect(&mut self) -> Option<Completion> {
        let (lock, request) = match self.target() {
            Ok(target) => target,
            Err(error) => return Some(error.into()),
        };
        let done = lock.call(None, |machine| take(machine, request));
        self.request.take_if(|_| done.is_some());
        done
    }

    #[inline]
    fn target(&self) -> Result<(&Lock<Machine>, Request), TransferError> {
        let lock = self.users.shared.lock()?;
        Ok((lock, self.request.ok_or(TransferError::UnknownRequest)?))
    }

    fn end(&mut self, how: fn(&mut Engine, Request)) {
        if let (Ok(lock), Some(request)) = (self.users.shared.lock(), self.request.take()) {
            let key = Some(Key::Request(request));
            lock.call(key, |machine| how(machine.endpoint.engine(), request));
        }
    }
}

#[inline]
fn take(machine: &mut Machine, request: Request) -> Option<Completion> {
    let engine = machine.endpoint.engine();
    engine.is_over(request).then(|| engine.take(request))
}

impl Future for Pending {
    type Output = Completion;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Completion> {
        let (lock, request) = match self.target() {
            Ok(target) => target,
            Err(error) => return Poll::Ready(error.into()),
        };
        let polled = lock.poll(Key::Request(request), context.waker(), |machine| {
            take(machine, request).map_or(Poll::Pending, Poll::Ready)
        });
        self.request.take_if(|_| polled.is_ready());
        polled
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.end(Engine::abandon);
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pending").field(&self.request).finish()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
