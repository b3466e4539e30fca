//! Several requests at once on the caller's slices.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use mca_msg::engine::Engine;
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
        let mut scope = Scope {
            endpoint: lent.0,
            requests: SmallVec::new(),
            slices: PhantomData,
        };
        let result = start(&mut scope);
        let finished = scope.finish(result.is_err());
        lent.returned(result)
            .and_then(|value| Ok(finished.map(|_| value)?))
    }

    /// Sends and receives at once, so that ranks which all do so cannot deadlock. The send is in
    /// `wanted`'s tag space.
    #[inline]
    pub fn sendrecv<T: Pod, U: Pod>(
        &mut self,
        to: Peer,
        tag: u64,
        from: &[T],
        wanted: Match,
        into: &mut [U],
    ) -> Result<Status, TransferError> {
        self.scope(|scope| {
            scope.isend_in(wanted.comm_id(), to, tag, from);
            scope.irecv(wanted, into);
            scope.finish(false)
        })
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
            self.requests
                .retain(|request| self.endpoint.engine.knows(*request));
            self.requests.reserve(self.requests.len());
        }
        self.requests.push(request);
        Scoped(request)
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

    /// Collects every request. Gives the error that came first, or else the last request's status.
    #[inline]
    fn finish(&mut self, has_failed: bool) -> Result<Status, TransferError> {
        let (endpoint, requests) = (&mut *self.endpoint, std::mem::take(&mut self.requests));
        let (mut failed, mut errors) = (None, None);
        for &request in requests.iter().take_while(|_| !has_failed) {
            // A later request's error may mean that this one will never finish.
            let mut any_has_failed = |engine: &Engine| {
                if errors.replace(engine.errors()) != errors {
                    failed = failed
                        .or_else(|| requests.iter().copied().find(|&it| engine.has_failed(it)));
                }
                failed.is_some()
            };
            endpoint.block(request, &mut any_has_failed);
            if any_has_failed(&endpoint.engine) {
                break;
            }
        }
        if has_failed || failed.is_some() {
            requests
                .iter()
                .for_each(|&request| endpoint.retract(request));
        }
        let mut result = failed.map_or(Ok(Status::default()), |it| endpoint.wait(it).result);
        for request in requests {
            if endpoint.engine.knows(request) {
                result = result.and(endpoint.wait(request).result);
            }
        }
        result
    }
}

/// A request of a [`Scope`], which waits for it in the end if its caller does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scoped(Request);
