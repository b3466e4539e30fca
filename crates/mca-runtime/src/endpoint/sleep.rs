//! The clock, and the two ways to sleep: inside a blocking call, and in the caller's event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mca_msg::__private::Clock;
use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use smallvec::SmallVec;

pub(super) struct System(pub(super) Instant);

impl Clock for System {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn give_way(&self) {
        std::thread::yield_now();
    }

    fn sleep(&self, descriptors: &[BorrowedFd<'_>], limit: Duration) {
        let readable = |descriptor| PollFd::new(descriptor, PollFlags::IN);
        let mut watched: SmallVec<[_; 16]> = descriptors.iter().map(readable).collect();
        // Waking early, as for a signal, does no harm.
        let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
    }
}

/// One descriptor for all the links, and for the next deadline.
pub(super) struct Alarm {
    epoll: OwnedFd,
    timer: OwnedFd,
    /// Links are added on first use, since being watched slows their every event.
    watches_links: bool,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        let alarm = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            watches_links: false,
        };
        alarm.watch(alarm.timer.as_fd())?;
        Ok(alarm)
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn watch(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let data = epoll::EventData::new_u64(0);
        match epoll::add(&self.epoll, descriptor, data, epoll::EventFlags::IN) {
            Err(rustix::io::Errno::EXIST) => Ok(()),
            added => Ok(added?),
        }
    }

    pub(super) fn set<'a>(
        &mut self,
        mut links: impl Iterator<Item = BorrowedFd<'a>>,
        limit: Duration,
    ) -> io::Result<()> {
        if !self.watches_links {
            links.try_for_each(|link| self.watch(link))?;
            self.watches_links = true;
        }
        // A zero time turns the timer off, which suits a limit too long to express.
        let timer = Itimerspec {
            it_interval: Timespec::default(),
            it_value: (limit.max(Duration::from_nanos(1)).try_into()).unwrap_or_default(),
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &timer)?;
        Ok(())
    }
}
