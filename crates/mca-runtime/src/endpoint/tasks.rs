//! Work of several requests that is itself one request.

use std::cell::Cell;
use std::time::Duration;

use mca_msg::{Buffer, Request, TransferError};

use super::Endpoint;
use super::borrow::Lent;

/// How often a task gets [`Cue::Tick`].
const TICK: Duration = Duration::from_millis(50);

/// Work of several requests, such as a collective, that goes on whenever its endpoint makes progress.
///
/// It is dropped only once it is done, or its endpoint has ended.
///
/// # Safety
/// It runs inside other callers' blocking calls, whose requests use borrowed memory. So it must not move the endpoint
/// that it is given, nor collect, release or give a timeout to a request that it has not started or been given.
///
/// ```
/// use mca_runtime::{Advance, Context, Cue, Endpoint, Match, Request, Task};
///
/// /// Sends a message back to where it came from.
/// struct Echo(Request);
/// // SAFETY: it touches only its own request.
/// unsafe impl Task for Echo {
///     fn advance(&mut self, endpoint: &mut Endpoint, cue: Cue) -> Advance {
///         if let Cue::Stop(_) = cue {
///             endpoint.retract(self.0);
///         }
///         match endpoint.collect(self.0).map(|done| (done.result, done.buffer)) {
///             None => Advance::Waiting,
///             Some((Ok(status), buffer)) if status.tag == 1 => {
///                 self.0 = endpoint.isend(status.peer, 2, buffer);
///                 Advance::Busy
///             }
///             Some((result, buffer)) => Advance::Done(result.map(drop), buffer),
///         }
///     }
/// }
///
/// let mut endpoint = Context::builder().set("transport", "shm").build()?.join()?.endpoint;
/// let first = endpoint.irecv(Match::new(0, 1), vec![0; 4]);
/// let echo = endpoint.spawn(Echo(first));
/// let mut back = [0u8; 4];
/// endpoint.sendrecv(0, 1, b"ping", Match::new(0, 2), &mut back)?;
/// assert!(endpoint.wait(echo).result.is_ok() && back == *b"ping");
/// # Ok::<(), mca_runtime::Error>(())
/// ```
#[doc(alias = "generalized request")]
#[allow(unsafe_code)]
pub unsafe trait Task: Send {
    /// Does what can be done without waiting. It must [collect](Endpoint::collect) each of its requests that
    /// has finished, or the endpoint's caller may get it. With a [`Handle`](crate::Handle), it runs under the lock.
    fn advance(&mut self, endpoint: &mut Endpoint, cue: Cue) -> Advance;
}

/// Why a [`Task`] is advanced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cue {
    /// It is new or busy, or some request has finished.
    Work,
    /// Another 50 ms or more have passed.
    Tick,
    /// Its request has been retracted or dropped, or its time has run out.
    Stop(TransferError),
    /// Its request has been [recalled](Endpoint::recall), and it should recall its own. This follows a `Stop`.
    Recall,
}

/// How far a [`Task`] has come.
#[derive(Debug)]
pub enum Advance {
    /// It needs a request to finish, or time to pass.
    Waiting,
    /// It has more to do, and lets others work first.
    Busy,
    /// It has no request left. These go to its completion.
    Done(Result<(), TransferError>, Buffer),
}

#[derive(Default)]
pub(crate) struct Tasks {
    running: Vec<(Request, Box<dyn Task>)>,
    /// The engine's serial when they last began to look, unless one is busy.
    seen: Option<u64>,
    next_tick: Duration,
    /// Dropping a task runs the caller's code, so that of a shared endpoint is left to the driver.
    pub(crate) spent: Vec<Box<dyn Task>>,
}

impl Endpoint {
    /// Starts a task, and gives a request that stands for it. [`Self::cancel`] cannot end that; [`Self::retract`]
    /// and a timeout ask the task to stop.
    pub fn spawn(&mut self, task: impl Task + 'static) -> Request {
        let request = self.engine().begin_task();
        let mut started = (request, Box::new(task) as Box<dyn Task>);
        let lent = Lent::new(self);
        let is_done = lent.0.advance_task(&mut started, Cue::Work);
        lent.returned(());
        match is_done {
            true => self.retire(started.1),
            false => self.tasks.running.push(started),
        }
        request
    }

    /// Advances a task that may borrow until it is done, and waits in between. A panic ends the endpoint.
    #[inline]
    pub fn block_on(&mut self, task: &mut impl Task) -> (Result<(), TransferError>, Buffer) {
        let (lent, ticked_at, is_tick) = (Lent::new(self), Cell::new(None), Cell::new(false));
        loop {
            let (seen, cue) = (
                lent.0.engine.serial(),
                if is_tick.take() { Cue::Tick } else { Cue::Work },
            );
            match task.advance(lent.0, cue) {
                Advance::Done(result, buffer) => return lent.returned((result, buffer)),
                Advance::Busy => drop(lent.0.progress()),
                Advance::Waiting => lent.0.wait_until(
                    |endpoint| endpoint.engine.serial() != seen || is_tick.get(),
                    |_, now| {
                        let since = ticked_at.get().unwrap_or(now);
                        is_tick.set(now >= since + TICK);
                        ticked_at.set(Some(if is_tick.get() { now } else { since }));
                        TICK
                    },
                ),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_tasks(&self) -> bool {
        !self.tasks.running.is_empty()
    }

    /// Whether a task may have something to do.
    #[inline(always)]
    pub(crate) fn has_task_work(&self) -> bool {
        self.has_tasks() && self.tasks.seen != Some(self.engine.serial())
    }

    /// For how long the tasks allow sleep.
    pub(super) fn task_limit(&self) -> Duration {
        match self.has_tasks() {
            true if self.has_task_work() => Duration::ZERO,
            true => TICK,
            false => Duration::MAX,
        }
    }

    /// Returns whether there was anything to do.
    #[inline(always)]
    pub(super) fn advance_tasks(&mut self) -> bool {
        self.has_task_work() && self.advance_all(Cue::Work)
    }

    #[inline(always)]
    pub(super) fn advance_tasks_at(&mut self, now: Duration) -> bool {
        if self.has_tasks() && now >= self.tasks.next_tick {
            self.tasks.next_tick = now + TICK;
            return self.advance_all(Cue::Tick);
        }
        self.advance_tasks()
    }

    /// The caller's oldest finished request. Those of tasks are collected first.
    #[inline]
    pub(super) fn oldest_ready(&mut self) -> Option<Request> {
        while self.has_task_work() {
            let serial = self.engine.serial();
            self.advance_all(Cue::Work);
            if serial == self.engine.serial() {
                break;
            }
        }
        self.engine.oldest_ready()
    }

    #[inline(never)]
    fn advance_all(&mut self, cue: Cue) -> bool {
        let (serial, mut running) = (
            self.engine.serial(),
            std::mem::take(&mut self.tasks.running),
        );
        let had_work = self.tasks.seen.replace(serial) != Some(serial);
        let lent = Lent::new(self);
        let mut at = 0;
        while let Some(task) = running.get_mut(at) {
            match lent.0.advance_task(task, cue.clone()) {
                true => lent.0.retire(running.remove(at).1),
                false => at += 1,
            }
        }
        lent.returned(());
        // A task may have spawned others.
        running.append(&mut self.tasks.running);
        self.tasks.running = running;
        had_work || serial != self.engine.serial()
    }

    /// Returns whether it is done.
    fn advance_task(&mut self, (request, task): &mut (Request, Box<dyn Task>), cue: Cue) -> bool {
        let cue = match self.engine.take_stop(*request) {
            Some(why) => Cue::Stop(why),
            None if self.engine.take_recall(*request) => Cue::Recall,
            None => cue,
        };
        match task.advance(self, cue) {
            Advance::Done(result, buffer) => {
                self.engine.finish_task(*request, result, buffer);
                return true;
            }
            Advance::Busy => self.tasks.seen = None,
            Advance::Waiting => {}
        }
        if let (true, Err(error)) = (self.engine.has_ended(), self.engine.open()) {
            self.engine
                .finish_task(*request, Err(error), Buffer::default());
            return true;
        }
        false
    }

    fn retire(&mut self, task: Box<dyn Task>) {
        if self.is_shared {
            self.tasks.spent.push(task);
        }
    }
}
