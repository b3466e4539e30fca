//! Starting, collecting and ending requests.

use std::time::Duration;

use mca_msg::{
    Buffer, CommId, Completion, Match, Message, Op, Peer, Request, Status, TransferError,
};

use super::Endpoint;

impl Endpoint {
    /// Starts any operation. Its error, if it has one, is in its completion.
    pub fn submit(&mut self, op: Op) -> Request {
        self.engine().submit(op)
    }

    /// Submits an operation, and waits for it.
    pub fn run(&mut self, op: Op) -> Completion {
        let request = self.submit(op);
        self.wait(request)
    }

    /// Starts a send. Messages to one peer are matched in the order they were started.
    ///
    /// The first of a burst leaves at once. The rest may be gathered until the next call that waits,
    /// tests or makes progress. Once it has finished, it no longer needs this process.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, tag: u64, buffer: impl Into<Buffer>) -> Request {
        let buffer = buffer.into();
        self.engine().isend(peer, CommId::default(), tag, buffer)
    }

    /// Starts a receive of at most the buffer's length.
    #[inline(always)]
    pub fn irecv(&mut self, wanted: Match, buffer: impl Into<Buffer>) -> Request {
        let buffer = buffer.into();
        self.engine().irecv(wanted, buffer)
    }

    /// Receives a message of unknown size, of at most `max_len` bytes.
    pub fn recv_vec(
        &mut self,
        wanted: Match,
        max_len: usize,
    ) -> Result<(Status, Vec<u8>), TransferError> {
        let (status, buffer) = self.run(Op::recv_alloc(wanted, max_len)).into_result()?;
        Ok((status, buffer.into_vec()))
    }

    /// The completion of a request, if it has finished. It makes progress if it has not.
    #[inline]
    pub fn test(&mut self, request: Request) -> Option<Completion> {
        self.engine().flush();
        if !self.engine.is_over(request) {
            self.progress();
        }
        (self.engine.is_over(request)).then(|| self.engine.take(request))
    }

    /// As [`Self::test`], but makes no progress.
    #[inline(always)]
    pub fn collect(&mut self, request: Request) -> Option<Completion> {
        self.engine().flush();
        (self.engine.is_over(request)).then(|| self.engine.take(request))
    }

    /// The completion of whichever request finished first. It makes progress if none has.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.engine().flush();
        if self.oldest_ready().is_none() {
            self.progress();
        }
        (self.oldest_ready()).map(|request| self.engine.take(request))
    }

    /// Makes progress, and describes the message that a receive would take now, leaving it there.
    pub fn probe(&mut self, wanted: Match) -> Result<Option<Status>, TransferError> {
        self.progress();
        self.engine.probe(wanted)
    }

    /// As [`Self::probe`], and sets the message aside for [`Op::recv_claimed`]. [`Op::claim`] waits
    /// for one.
    #[doc(alias = "mprobe")]
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Message>, TransferError> {
        let found = self.probe(wanted)?;
        Ok(found.and_then(|_| self.run(Op::claim(wanted)).output.into_message()))
    }

    /// From now on, throws away the messages of a tag space that no receive awaits. They would else count
    /// against their senders' windows for ever.
    pub fn discard(&mut self, comm: CommId) {
        self.engine().discard(comm);
    }

    /// How often it has been given this key before. Peers that count alike can so make a new tag space from
    /// an old name, and send nothing. Each key is kept until the endpoint ends.
    pub fn generation(&mut self, key: u64) -> u64 {
        self.engine().generation(key)
    }

    /// Ends a request that no link or peer has a part in yet: a receive with no message, a send that
    /// has not left this process, an attach, a flush, a counter or a connect.
    ///
    /// If it returns true the completion is [`TransferError::Cancelled`]; else the request goes on.
    pub fn cancel(&mut self, request: Request) -> bool {
        self.engine().cancel(request)
    }

    /// As [`Self::cancel`], and also takes back a send that waits for its receive.
    ///
    /// The receiver decides, when it next makes progress. The completion is
    /// [`TransferError::Cancelled`] if it will never see the message; else the send went on.
    pub fn retract(&mut self, request: Request) {
        self.engine().retract(request);
    }

    /// As [`Self::retract`], for a caller that must have the buffer back. If a send or receive has
    /// still not ended after two seconds, its peer is [removed](Self::remove_peer).
    pub fn recall(&mut self, request: Request) {
        self.engine().recall(request);
    }

    /// Lets a request run on with no completion. Its buffer is dropped when it ends.
    #[doc(alias = "free")]
    pub fn release(&mut self, request: Request) {
        self.engine().release(request);
    }

    /// [`Op::cookie`], for a request that has started.
    pub fn set_cookie(&mut self, request: Request, cookie: u64) {
        self.engine().set_cookie(request, cookie);
    }

    /// [`Op::timeout`], for a request that has started.
    pub fn set_timeout(&mut self, request: Request, timeout: Duration) {
        self.engine().set_timeout(request, timeout);
    }

    /// Whether it is this endpoint's, and has been neither collected nor released.
    pub fn has_request(&self, request: Request) -> bool {
        self.engine.knows(request)
    }

    /// How many requests it holds: those under way, released or not, and those to be collected.
    pub fn requests(&self) -> usize {
        self.engine.requests()
    }
}
