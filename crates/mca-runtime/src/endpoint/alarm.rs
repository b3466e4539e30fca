//! One descriptor for all the links and for the next deadline, for the caller's event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub(crate) struct Alarm {
    pub(crate) epoll: Arc<OwnedFd>,
    timer: OwnedFd,
    /// Links are added on first use, since being watched slows their every event.
    watches_links: bool,
    is_timer_on: bool,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        let alarm = Self {
            epoll: Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            watches_links: false,
            is_timer_on: false,
        };
        alarm.watch(alarm.timer.as_fd())?;
        Ok(alarm)
    }

    pub(crate) fn watch(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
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
        let needs_timer = limit != Duration::MAX;
        if !std::mem::replace(&mut self.is_timer_on, needs_timer) && !needs_timer {
            return Ok(());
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
