//! The calls of a shared endpoint.

use std::fmt;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Poll, Waker};

use mca_core::job::Card;
use mca_msg::{
    Buffer, Event, GpuUse, Match, Op, Peer, Place, Region, RemoteRegion, Request, TransferError,
};

use super::bell::Bell;
use super::driver::Driver;
use super::lock::Lock;
use super::machine::{Key, Machine, Rest, Shared, Users};
use super::pending::Pending;
use crate::endpoint::Endpoint;
use crate::endpoint::lanes::LaneUse;
use crate::endpoint::tasks::Task;
use crate::error::{Error, cannot};

/// An endpoint for many tasks and threads. A call starts its operation at once, and never waits for
/// a peer.
///
/// When the last handle and future have gone, the endpoint ends as a dropped [`Endpoint`] does.
///
/// ```
/// use mca_runtime::{Context, Match};
///
/// let job = Context::builder().set("transport", "shm").build()?.join()?;
/// let handle = job.endpoint.into_threaded()?;
/// let received = handle.recv_alloc(Match::any_source(7), 1 << 20);
/// let sender = handle.clone();
/// std::thread::spawn(move || sender.send(job.rank, 7, b"hello".to_vec()).wait());
/// assert_eq!(received.wait().into_result()?.1.bytes(), b"hello");
/// # Ok::<(), mca_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    users: Arc<Users>,
    card: Arc<Card>,
}

impl Endpoint {
    /// Shares it among tasks and threads. The caller turns the driver.
    ///
    /// Requests that have not been collected are released, and receives give their messages back.
    pub fn into_shared(self) -> Result<(Handle, Driver), Error> {
        let (card, driver) = self.into_driver()?;
        let (shared, thread) = (driver.shared.clone(), None);
        let users = Arc::new(Users { shared, thread });
        Ok((Handle { users, card }, driver))
    }

    /// As [`Self::into_shared`], with a thread that turns the driver. Data then moves while the
    /// caller computes, and peers take this endpoint's silence for death.
    ///
    /// Dropping the last handle waits for the thread.
    #[doc(alias = "progress thread")]
    pub fn into_threaded(mut self) -> Result<Handle, Error> {
        self.engine().set_attended();
        let (card, driver) = self.into_driver()?;
        let shared = driver.shared.clone();
        let thread = std::thread::Builder::new().name("mca-progress".into());
        let thread = thread.spawn(|| driver.run());
        let thread = Some(thread.map_err(|error| cannot("start the progress thread", &error))?);
        let users = Arc::new(Users { shared, thread });
        Ok(Handle { users, card })
    }

    fn into_driver(mut self) -> Result<(Arc<Card>, Driver), Error> {
        self.engine().open()?;
        if self.has_tasks() {
            let why = "an endpoint with a task under way cannot be shared; wait for that first";
            return Err(Error::Usage(why.into()));
        }
        let bell = Bell::new().and_then(|bell| self.alarm.watch(bell.as_fd()).map(|()| bell));
        let bell = Arc::new(bell.map_err(|error| cannot("make a descriptor to wake on", &error))?);
        let waker = Waker::from(Arc::clone(&bell));
        self.share(waker.clone());
        let (card, epoll) = (Arc::new(self.card().clone()), Arc::clone(&self.alarm.epoll));
        let shared = Shared {
            process: self.process.clone(),
            lock: Arc::new(Lock::new(Machine::new(self), waker)),
            rest: Arc::new(Rest {
                epoll,
                bell,
                may_ring: false.into(),
                crowding: Default::default(),
            }),
        };
        Ok((card, Driver { shared }))
    }
}

impl Handle {
    fn call<T>(&self, call: impl FnOnce(&mut Endpoint) -> T) -> Result<T, TransferError> {
        Ok(self.users.shared.lock()?.call(None, |machine| {
            let result = call(&mut machine.endpoint);
            machine.endpoint.engine().flush();
            result
        }))
    }

    /// As [`Self::call`], for one that always gives the driver something to do.
    fn stir<T>(&self, call: impl FnOnce(&mut Endpoint) -> T) -> Result<T, TransferError> {
        Ok(self.users.shared.lock()?.call(None, |machine| {
            machine.is_stirred = true;
            call(&mut machine.endpoint)
        }))
    }

    fn pending(&self, request: Result<Request, TransferError>) -> Pending {
        Pending {
            users: Arc::clone(&self.users),
            request: request.ok(),
        }
    }

    /// Starts any operation.
    pub fn submit(&self, op: Op) -> Pending {
        self.pending(self.call(|endpoint| endpoint.submit(op)))
    }

    /// As [`Endpoint::spawn`].
    pub fn spawn(&self, task: impl Task + 'static) -> Pending {
        self.pending(self.stir(|endpoint| endpoint.spawn(task)))
    }

    /// Submits [`Op::send`].
    pub fn send(&self, to: Peer, tag: u64, buffer: impl Into<Buffer>) -> Pending {
        self.submit(Op::send(to, tag, buffer))
    }

    /// Submits [`Op::recv`]. One from any source fails as in [`Endpoint::wait`].
    pub fn recv(&self, wanted: Match, buffer: impl Into<Buffer>) -> Pending {
        self.submit(Op::recv(wanted, buffer))
    }

    /// Submits [`Op::recv_alloc`].
    pub fn recv_alloc(&self, wanted: Match, max_len: usize) -> Pending {
        self.submit(Op::recv_alloc(wanted, max_len))
    }

    /// The next change in its peers, or `None` when the endpoint has ended. Each goes to one caller.
    pub async fn next_event(&self) -> Option<Event> {
        let lock = self.users.shared.lock().ok()?;
        let ticket = lock.call(None, |machine| {
            machine.next_ticket += 1;
            machine.next_ticket
        });
        let wait = EventWait(&self.users.shared, ticket);
        poll_fn(|context| wait.poll(context.waker())).await
    }

    /// As [`Endpoint::card`].
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// As [`Endpoint::add_peer`].
    pub fn add_peer(&self, card: &Card) -> Result<Peer, Error> {
        self.stir(|endpoint| endpoint.add_peer(card))?
    }

    /// As [`Endpoint::remove_peer`].
    pub fn remove_peer(&self, peer: Peer) {
        let _ = self.stir(|endpoint| endpoint.remove_peer(peer));
    }

    /// As [`Endpoint::place`].
    pub fn place(&self, peer: Peer) -> Option<Place> {
        self.call(|endpoint| endpoint.place(peer)).ok()?
    }

    /// As [`Endpoint::generation`].
    pub fn generation(&self, key: u64) -> u64 {
        self.call(|endpoint| endpoint.generation(key)).unwrap_or(0)
    }

    /// As [`Endpoint::failure`].
    pub fn failure(&self, peer: Peer) -> Option<TransferError> {
        self.call(|endpoint| endpoint.failure(peer))
            .unwrap_or_else(Some)
    }

    /// As [`Endpoint::lanes`].
    pub fn lanes(&self, peer: Peer) -> Vec<LaneUse> {
        self.call(|endpoint| endpoint.lanes(peer))
            .unwrap_or_default()
    }

    /// As [`Endpoint::gpu_use`].
    pub fn gpu_use(&self) -> GpuUse {
        self.call(|endpoint| endpoint.gpu_use()).unwrap_or_default()
    }

    /// As [`Endpoint::requests`].
    pub fn requests(&self) -> usize {
        self.call(|endpoint| endpoint.requests()).unwrap_or(0)
    }

    /// As [`Endpoint::expose`].
    pub fn expose(&self, len: usize) -> Result<Region, TransferError> {
        self.call(|endpoint| endpoint.expose(len))?
    }

    /// As [`Endpoint::expose_buffer`].
    pub fn expose_buffer(&self, buffer: impl Into<Buffer>) -> Result<Region, TransferError> {
        let buffer = buffer.into();
        self.call(|endpoint| endpoint.expose_buffer(buffer))?
    }

    /// As [`Endpoint::detach`].
    pub fn detach(&self, remote: RemoteRegion) {
        let _ = self.call(|endpoint| endpoint.detach(remote));
    }

    /// As [`Endpoint::iclose`], for every handle.
    pub fn close(&self) -> Pending {
        self.pending(self.stir(Endpoint::iclose))
    }

    /// As dropping an [`Endpoint`] does, for every handle: its sends leave, and no reply is awaited.
    pub fn leave(&self) -> Pending {
        self.pending(self.stir(|endpoint| endpoint.begin_close(false)))
    }

    /// As [`Endpoint::abort`], for every handle.
    pub fn abort(&self) {
        let _ = self.stir(|endpoint| endpoint.end("it was aborted"));
    }
}

#[cfg(feature = "connect")]
impl Handle {
    /// As [`Endpoint::listen`].
    pub fn listen(
        &self,
        at: impl std::net::ToSocketAddrs,
        token: Option<&crate::handshake::Token>,
    ) -> Result<std::net::SocketAddr, Error> {
        let at = crate::endpoint::meetings::resolve(at).map_err(Error::Usage)?;
        self.stir(|endpoint| endpoint.listen_at(&at, token))?
    }

    /// As [`Endpoint::unlisten`].
    pub fn unlisten(&self, address: std::net::SocketAddr) -> bool {
        self.stir(|endpoint| endpoint.unlisten(address)) == Ok(true)
    }

    /// As [`Endpoint::iconnect`].
    pub fn connect(
        &self,
        to: impl std::net::ToSocketAddrs,
        token: Option<&crate::handshake::Token>,
    ) -> Pending {
        let to = crate::endpoint::meetings::resolve(to);
        self.pending(self.stir(|endpoint| endpoint.connect_to(to, token)))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("card", &self.card)
            .finish_non_exhaustive()
    }
}

/// One wait for an event, with its ticket.
struct EventWait<'a>(&'a Shared, u64);

impl EventWait<'_> {
    fn poll(&self, waker: &Waker) -> Poll<Option<Event>> {
        let Ok(lock) = self.0.lock() else {
            return Poll::Ready(None);
        };
        lock.poll(Key::Event(self.1), waker, |machine| {
            let event = machine.endpoint.next_event();
            if event.is_some() || machine.endpoint.engine().has_ended() {
                return Poll::Ready(event);
            }
            machine.event_waits.insert(self.1);
            Poll::Pending
        })
    }
}

impl Drop for EventWait<'_> {
    fn drop(&mut self) {
        if let Ok(lock) = self.0.lock() {
            lock.call(Some(Key::Event(self.1)), |machine| {
                machine.event_waits.remove(&self.1)
            });
        }
    }
}
