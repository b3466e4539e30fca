//! Several requests at once on the caller's slices.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use mca_msg::{CommId, Match, Peer, Request, Status, TransferError};
use smallvec::SmallVec;

use super::Endpoint;
use super::borrow::Lent;

/// Starts requests on slices that stay borrowed until [`Endpoint::scope`] returns.
#[derive(Debug)]
pub struct Scope<'scope, 'env> {
    // Never handed out, since a timeout or a swap would let a request outlive its slice.
    endpoint: &'scope mut Endpoint,
    requests: SmallVec<[Request; 8]>,
    slices: PhantomData<&'env mut &'env ()>,
}

impl Endpoint {
    /// Runs `start`, which can send from and receive into borrowed slices, and then waits for every
    /// request that it has left.
    ///
    /// After an error, its own or a request's, the rest are [retracted](Self::retract) and waited for.
    /// A panic ends the endpoint.
    ///
    /// ```
    /// # use mca_runtime::{Context, Match, TransferError};
    /// # let mut job = Context::builder().set("transport", "shm").build()?.join()?;
    /// # let (left, right) = (job.rank, job.rank);
    /// let mut row = [0.0, 1.0, 2.0, 0.0];
    /// let [left_halo, first, last, right_halo] = &mut row;
    /// job.endpoint.scope(|scope| {
    ///     scope.irecv(Match::new(left, 0), std::slice::from_mut(left_halo));
    ///     scope.irecv(Match::new(right, 1), std::slice::from_mut(right_halo));
    ///     scope.isend(right, 0, std::slice::from_ref(last));
    ///     scope.isend(left, 1, std::slice::from_ref(first));
    ///     Ok::<_, TransferError>(())
    /// })?;
    /// assert_eq!(row, [2.0, 1.0, 2.0, 1.0]);
    /// # Ok::<(), mca_runtime::Error>(())
    /// ```
    #[inline]
    pub fn scope<'env, T, E: From<TransferError>>(
        &mut self,
        start: impl FnOnce(&mut Scope<'_, 'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        let lent = Lent::new(self);
        let errors = lent.0.engine.errors();
        let mut scope = Scope {
            endpoint: lent.0,
            requests: SmallVec::new(),
            slices: PhantomData,
        };
        let result = start(&mut scope);
        let finished = (scope.endpoint).finish(&scope.requests, errors, result.is_err());
        drop(scope);
        lent.returned(result)
            .and_then(|value| Ok(finished.map(|_| value)?))
    }

    /// Sends and receives at once, so that ranks which all do so cannot deadlock. The send is in
    /// `wanted`'s tag space.
    #[inline(always)]
    pub fn sendrecv<T: Pod, U: Pod>(
        &mut self,
        to: Peer,
        tag: u64,
        from: &[T],
        wanted: Match,
        into: &mut [U],
    ) -> Result<Status, TransferError> {
        let lent = Lent::new(self);
        let (engine, comm) = (&mut lent.0.engine, wanted.comm_id());
        let errors = engine.errors();
        // SAFETY: the slices outlive the call, which finishes the requests or ends the engine.
        let requests = unsafe {
            [
                engine.isend_from(to, comm, tag, cast_slice(from)),
                engine.irecv_into(wanted, cast_slice_mut(into)),
            ]
        };
        let result = lent.0.finish(&requests, errors, false);
        lent.returned(result)
    }

    /// Collects every request. Gives the error that came first, or else the last request's status.
    /// `errors` is the engine's count from before they began.
    #[inline(always)]
    fn finish(
        &mut self,
        requests: &[Request],
        errors: u64,
        has_failed: bool,
    ) -> Result<Status, TransferError> {
        if has_failed || !self.block_on_all(requests, errors) {
            self.retract_after_error(requests, has_failed)?;
        }
        let mut status = Status::default();
        for &request in requests {
            status = self.engine.take_status(request).unwrap_or(status);
        }
        Ok(status)
    }

    /// False as soon as the engine's count of errors is no longer this.
    #[inline(never)]
    fn block_on_all(&mut self, requests: &[Request], errors: u64) -> bool {
        requests.iter().all(|&request| {
            self.block(request, |engine| engine.errors() != errors);
            self.engine.errors() == errors
        })
    }

    /// Waits for all. If one fails, or their caller has, it retracts and collects them.
    #[cold]
    fn retract_after_error(
        &mut self,
        requests: &[Request],
        has_failed: bool,
    ) -> Result<(), TransferError> {
        let failed = loop {
            // A later request's error may mean that an earlier one will never finish.
            let errors = self.engine.errors();
            let failed = requests.iter().find(|&&it| self.engine.has_failed(it));
            if has_failed || failed.is_some() {
                break failed;
            } else if self.block_on_all(requests, errors) {
                return Ok(());
            }
        };
        requests.iter().for_each(|&request| self.retract(request));
        let mut result = Ok(());
        for &request in failed.into_iter().chain(requests) {
            if self.engine.knows(request) {
                result = result.and(self.wait(request).result.map(drop));
            }
        }
        result
    }
}

impl<'env> Scope<'_, 'env> {
    /// Starts a send.
    #[inline]
    pub fn isend<T: Pod>(&mut self, peer: Peer, tag: u64, items: &'env [T]) -> Scoped {
        self.isend_in(CommId::default(), peer, tag, items)
    }

    /// Starts a send in a tag space.
    #[inline]
    pub fn isend_in<T: Pod>(
        &mut self,
        comm: CommId,
        peer: Peer,
        tag: u64,
        items: &'env [T],
    ) -> Scoped {
        // SAFETY: the slice outlives the scope, which finishes the request or ends the engine.
        let request = unsafe {
            self.endpoint
                .engine()
                .isend_from(peer, comm, tag, cast_slice(items))
        };
        self.keep(request)
    }

    /// Starts a receive into the start of `items`.
    #[inline]
    pub fn irecv<T: Pod>(&mut self, wanted: Match, items: &'env mut [T]) -> Scoped {
        // SAFETY: as in `isend_in`; and a scope neither abandons a request nor gives it a timeout.
        let request = unsafe {
            self.endpoint
                .engine()
                .irecv_into(wanted, cast_slice_mut(items))
        };
        self.keep(request)
    }

    #[inline]
    fn keep(&mut self, request: Request) -> Scoped {
        if self.requests.len() == self.requests.capacity() {
            self.make_room();
        }
        self.requests.push(request);
        Scoped(request)
    }

    #[cold]
    fn make_room(&mut self) {
        (self.requests).retain(|request| self.endpoint.engine.knows(*request));
        self.requests.reserve(self.requests.len());
    }

    /// As [`Endpoint::wait`]. An error that it returns does not stop the scope's other requests.
    #[inline]
    pub fn wait(&mut self, request: Scoped) -> Result<Status, TransferError> {
        self.endpoint.wait(request.0).result
    }

    /// As [`Endpoint::retract`].
    pub fn retract(&mut self, request: Scoped) {
        self.endpoint.retract(request.0);
    }

    /// As [`Endpoint::progress`], for a caller that computes meanwhile.
    pub fn progress(&mut self) -> bool {
        self.endpoint.progress()
    }
}

/// A request of a [`Scope`], which waits for it in the end if its caller does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scoped(Request);
