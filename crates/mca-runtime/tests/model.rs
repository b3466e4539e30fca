//! The lock behind `Handle`, under every interleaving that loom can find. A lost wake-up is a
//! deadlock there.

#[path = "../src/shared/lock.rs"]
#[expect(unreachable_pub)]
mod lock;

mod sync {
    pub(crate) use loom::sync::atomic::AtomicUsize;
    pub(crate) use loom::sync::{Mutex, MutexGuard};
    pub(crate) use loom::thread::yield_now;
}

use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Wake, Waker};

use lock::{Lock, Machine, Turn};
use loom::sync::{Condvar, Mutex};
use loom::thread;

/// Stays raised until it is lowered, as an eventfd or a thread's park token does.
#[derive(Default)]
struct Flag(Mutex<bool>, Condvar);

impl Flag {
    fn wait_and_lower(&self) {
        let mut is_raised = self.0.lock().unwrap();
        while !std::mem::take(&mut *is_raised) {
            is_raised = self.1.wait(is_raised).unwrap();
        }
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

/// A buffer whose owner makes a call when it is dropped.
struct Owner(Weak<Lock<Requests>>);

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(lock) = self.0.upgrade() {
            lock.call(None, |requests| requests.dropped += 1);
        }
    }
}

/// Requests that only a turn can finish, and that come back if they are abandoned.
#[derive(Default)]
struct Requests {
    own: Arc<OnceLock<Weak<Lock<Requests>>>>,
    started: Vec<u8>,
    unannounced: Vec<u8>,
    finished: Vec<u8>,
    abandoned: Vec<u8>,
    dropped: usize,
    is_closed: bool,
}

impl Machine for Requests {
    type Key = u8;
    type Garbage = Vec<Owner>;

    fn turn(&mut self) -> Turn {
        match self.started.pop() {
            Some(request) => {
                self.finished.push(request);
                self.unannounced.push(request);
                Turn::Again
            }
            None if self.is_closed => Turn::Ended,
            None => Turn::Sleep,
        }
    }

    fn sleep_holds(&mut self) -> bool {
        self.started.is_empty() && !self.is_closed
    }

    fn settle(&mut self, ready: impl FnMut(u8)) -> Vec<Owner> {
        self.unannounced.drain(..).for_each(ready);
        let garbage = self
            .finished
            .extract_if(.., |it| self.abandoned.contains(it));
        garbage
            .map(|_| Owner(self.own.get().unwrap().clone()))
            .collect()
    }

    fn poison(&mut self) {
        unreachable!("nothing panics");
    }
}

fn poll(lock: &Lock<Requests>, request: u8, waker: &Waker) -> Poll<()> {
    lock.poll(request, waker, |requests| {
        match requests.finished.contains(&request) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    })
}

fn block_on(lock: &Lock<Requests>, request: u8) {
    let flag = Arc::new(Flag::default());
    while poll(lock, request, &Arc::clone(&flag).into()).is_pending() {
        flag.wait_and_lower();
    }
}

/// Runs `users` beside a driver, closes, and gives `check` what is left.
fn model(users: fn(&Arc<Lock<Requests>>), check: fn(&mut Requests)) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(2), 10_000);
    builder.check(move || {
        let (bell, requests) = (Arc::new(Flag::default()), Requests::default());
        let own = Arc::clone(&requests.own);
        let lock = Arc::new(Lock::new(requests, Arc::clone(&bell).into()));
        own.get_or_init(|| Arc::downgrade(&lock));
        let driven = Arc::clone(&lock);
        let driver = thread::spawn(move || {
            loop {
                match driven.turn() {
                    Turn::Again => {}
                    Turn::Sleep => bell.wait_and_lower(),
                    Turn::Ended => return,
                }
            }
        });
        users(&lock);
        lock.call(None, |requests| requests.is_closed = true);
        driver.join().unwrap();
        lock.call(None, check);
    });
}

#[test]
fn two_tasks_wake_the_driver_and_are_woken_by_it() {
    let users = |lock: &Arc<Lock<Requests>>| {
        let run = |lock: &Lock<Requests>, request| {
            lock.call(None, |requests| requests.started.push(request));
            block_on(lock, request);
        };
        let shared = Arc::clone(lock);
        let other = thread::spawn(move || run(&shared, 1));
        run(lock, 2);
        other.join().unwrap();
    };
    model(users, |requests| assert_eq!(requests.finished.len(), 2));
}

#[test]
fn a_future_that_moves_to_another_task_wakes_that_one() {
    let users = |lock: &Arc<Lock<Requests>>| {
        lock.call(None, |requests| requests.started.push(1));
        let _ = poll(lock, 1, Waker::noop());
        block_on(lock, 1);
    };
    model(users, |requests| assert_eq!(requests.finished, [1]));
}

#[test]
fn a_dropped_future_keeps_no_waker_and_its_buffer_is_dropped_outside_the_lock() {
    let users = |lock: &Arc<Lock<Requests>>| {
        let flag = Arc::new(Flag::default());
        lock.call(None, |requests| requests.started.push(1));
        let _ = poll(lock, 1, &Arc::clone(&flag).into());
        lock.call(Some(1), |requests| requests.abandoned.push(1));
        let _ = poll(lock, 2, &Arc::clone(&flag).into());
        let waiting = Arc::strong_count(&flag);
        lock.call(Some(2), |_| {});
        assert!(Arc::strong_count(&flag) < waiting);
    };
    model(users, |requests| {
        assert_eq!((requests.dropped, requests.finished.len()), (1, 0))
    });
}
