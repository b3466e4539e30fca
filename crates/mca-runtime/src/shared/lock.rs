//! The one lock, and who wakes whom. Nothing sleeps under it, and none of the caller's code runs
//! there: wakers are cloned, woken and dropped outside, and so are buffers.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::TryLockError;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use super::sync::{AtomicUsize, Mutex, MutexGuard, yield_now};

/// For how many yields a busy driver stands back, since a mutex is not fair.
const COURTESY: usize = 64;

/// What a driver's caller should do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Turn {
    /// Let other tasks run, and turn again.
    Again,
    /// Turn again when the descriptor is readable.
    Sleep,
    /// The endpoint has ended.
    Ended,
}

/// What the lock guards.
pub(super) trait Machine {
    /// Names something that a task waits for.
    type Key: Copy + Eq + Hash;
    type Garbage;

    /// Makes progress, and prepares to sleep if there was none.
    fn turn(&mut self) -> Turn;
    /// Whether the sleep that the last turn allowed is still right.
    fn sleep_holds(&mut self) -> bool;
    /// Names what has become ready, and gives up what must be dropped.
    fn settle(&mut self, ready: impl FnMut(Self::Key)) -> Self::Garbage;
    /// A call has panicked under the lock.
    fn poison(&mut self);
}

pub(super) struct Lock<M: Machine> {
    inner: Mutex<Inner<M>>,
    /// How many callers are waiting for the mutex.
    contenders: AtomicUsize,
    /// Ends the driver's sleep, or else its next one.
    bell: Waker,
}

struct Inner<M: Machine> {
    machine: M,
    wakers: HashMap<M::Key, Waker>,
    is_asleep: bool,
}

impl<M: Machine> Lock<M> {
    pub(super) fn new(machine: M, bell: Waker) -> Self {
        let inner = Inner {
            machine,
            wakers: HashMap::new(),
            is_asleep: false,
        };
        Self {
            inner: Mutex::new(inner),
            contenders: AtomicUsize::new(0),
            bell,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inner<M>> {
        let locked = match self.inner.try_lock() {
            Ok(inner) => Ok(inner),
            Err(TryLockError::Poisoned(poisoned)) => Err(poisoned),
            Err(TryLockError::WouldBlock) => {
                self.contenders.fetch_add(1, Relaxed);
                let locked = self.inner.lock();
                self.contenders.fetch_sub(1, Relaxed);
                locked
            }
        };
        locked.unwrap_or_else(|poisoned| {
            let mut inner = poisoned.into_inner();
            inner.machine.poison();
            inner
        })
    }

    fn enter<T>(&self, call: impl FnOnce(&mut Inner<M>) -> T) -> T {
        let mut guard = self.lock();
        let result = call(&mut guard);
        let Inner {
            machine, wakers, ..
        } = &mut *guard;
        let mut woken = SmallVec::<[Waker; 4]>::new();
        let garbage = machine.settle(|key| woken.extend(wakers.remove(&key)));
        if wakers.capacity() > 1024 + 8 * wakers.len() {
            wakers.shrink_to_fit();
        }
        drop(guard);
        woken.into_iter().for_each(Waker::wake);
        drop(garbage);
        result
    }

    /// Makes a call that may give the driver something to do, and stops waiting for `key`.
    pub(super) fn call<T>(&self, key: Option<M::Key>, call: impl FnOnce(&mut M) -> T) -> T {
        let (result, rings, _waker) = self.enter(|inner| {
            let waker = key.and_then(|key| inner.wakers.remove(&key));
            let result = call(&mut inner.machine);
            let rings = inner.is_asleep && !inner.machine.sleep_holds();
            inner.is_asleep &= !rings;
            (result, rings, waker)
        });
        if rings {
            self.bell.wake_by_ref();
        }
        result
    }

    /// Takes what `key` names if it is ready, and else has `waker` woken when it is.
    pub(super) fn poll<T>(
        &self,
        key: M::Key,
        waker: &Waker,
        take: impl FnOnce(&mut M) -> Poll<T>,
    ) -> Poll<T> {
        let mut waker = Some(waker.clone());
        let (polled, _replaced) = self.enter(|inner| {
            let polled = take(&mut inner.machine);
            match waker.take_if(|_| polled.is_pending()) {
                Some(waker) => (polled, inner.wakers.insert(key, waker)),
                None => (polled, inner.wakers.remove(&key)),
            }
        });
        polled
    }

    /// Lets those who wait for the mutex go before one who takes it again and again.
    pub(super) fn stand_back(&self) {
        for _ in (0..COURTESY).take_while(|_| self.contenders.load(Relaxed) > 0) {
            yield_now();
        }
    }

    /// The driver's call. It must have silenced the bell before.
    pub(super) fn turn(&self) -> Turn {
        self.stand_back();
        self.enter(|inner| {
            let turn = inner.machine.turn();
            inner.is_asleep = turn == Turn::Sleep;
            turn
        })
    }
}
