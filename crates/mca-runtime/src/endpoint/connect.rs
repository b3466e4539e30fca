//! Meeting peers by address.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use mca_core::link::LinkError;
use mca_msg::{Peer, Request, TransferError};

use super::Endpoint;
use super::meetings::{Meetings, resolve};
use crate::error::{Error, cannot};
use crate::handshake::Token;

/// Both ends prove that they have the same token. With `None` it is the user's key file, which the
/// first listener makes. The pair then uses the best path that it has, whatever the address.
impl Endpoint {
    /// Accepts peers at `host:port` whenever it makes progress, and returns the address, which tells
    /// the port if that was 0. Each peer is an [`Event::Joined`](crate::Event::Joined).
    pub fn listen(
        &mut self,
        at: impl ToSocketAddrs,
        token: Option<&Token>,
    ) -> Result<SocketAddr, Error> {
        self.listen_at(&resolve(at).map_err(Error::Usage)?, token)
    }

    pub(crate) fn listen_at(
        &mut self,
        at: &[SocketAddr],
        token: Option<&Token>,
    ) -> Result<SocketAddr, Error> {
        self.engine().open()?;
        let meetings = self
            .meetings
            .as_mut()
            .ok_or(TransferError::ended("it was closed"))?;
        let address = meetings.handshakes.listen(at, token)?;
        self.watch_handshakes()?;
        Ok(address)
    }

    /// Stops listening at an address that [`Self::listen`] gave, and says whether it was. Its peers stay.
    pub fn unlisten(&mut self, address: SocketAddr) -> bool {
        self.engine();
        let was_listening =
            (self.meetings.as_mut()).is_some_and(|it| it.handshakes.unlisten(address));
        self.update_expectations();
        was_listening
    }

    /// Adds the endpoint that listens at `host:port`, within `transport_connect_timeout`.
    pub fn connect(
        &mut self,
        to: impl ToSocketAddrs,
        token: Option<&Token>,
    ) -> Result<Peer, TransferError> {
        let request = self.iconnect(to, token);
        Ok(self.wait(request).result?.peer)
    }

    /// Starts [`Self::connect`]. The completion's status names the peer. A host name is looked up
    /// first, which may block. If it is cancelled late, the peer may join all the same.
    pub fn iconnect(&mut self, to: impl ToSocketAddrs, token: Option<&Token>) -> Request {
        self.connect_to(resolve(to), token)
    }

    pub(crate) fn connect_to(
        &mut self,
        to: Result<Vec<SocketAddr>, String>,
        token: Option<&Token>,
    ) -> Request {
        let request = self.engine().begin_external();
        let started = to.and_then(|to| {
            if let Some(meetings) = &mut self.meetings {
                meetings.connect(request, to, token);
            }
            self.watch_handshakes().map_err(|error| error.to_string())
        });
        if let Err(why) = started {
            (self.engine).finish_external(request, Err(TransferError::connect(&why)));
        }
        self.poll_handshakes(self.clock.now());
        request
    }

    fn watch_handshakes(&mut self) -> Result<(), LinkError> {
        self.arm_handshakes();
        self.update_expectations();
        let watched = self
            .handshake_descriptor()
            .map_or(Ok(()), |it| self.alarm.watch(it));
        watched.map_err(|error| cannot("watch sockets", &error))
    }

    pub(super) fn is_meeting(&self) -> bool {
        self.meetings
            .as_ref()
            .is_some_and(|it| !it.handshakes.is_idle())
    }

    #[inline]
    pub(super) fn poll_handshakes(&mut self, now: Duration) -> bool {
        let Some(meetings) = self.meetings.as_mut().filter(|it| it.is_due(now)) else {
            return false;
        };
        let has_worked = meetings.poll(now, &mut self.engine, &mut self.routes, &self.card);
        self.update_expectations();
        has_worked
    }

    /// For how long the handshakes allow sleep.
    pub(super) fn arm_handshakes(&mut self) -> Duration {
        self.meetings
            .as_deref_mut()
            .map_or(Duration::MAX, Meetings::arm)
    }

    pub(super) fn handshake_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.meetings.as_ref()?.handshakes.descriptor()
    }
}
