//! What is timed with tagged messages. `tests/compare/c/mpi.c` does the same through MPI.

use mca_runtime::{Buffer, Endpoint, Error, Match, Request, TransferError};

use crate::exercise::Exercise;
use crate::memory::{filled, touched};
use crate::world::{World, tag};

/// A message there and one back.
pub(crate) struct PingPong {
    rank: u32,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl PingPong {
    pub(crate) fn new(rank: u32, size: usize) -> Self {
        Self {
            rank,
            outgoing: touched(size),
            incoming: touched(size),
        }
    }
}

impl Exercise for PingPong {
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error> {
        let peer = 1 - self.rank;
        for _ in 0..count {
            if self.rank == 0 {
                endpoint.send(peer, tag::DATA, &self.outgoing)?;
            }
            endpoint.recv(Match::new(peer, tag::DATA), &mut self.incoming)?;
            if self.rank == 1 {
                endpoint.send(peer, tag::DATA, &self.outgoing)?;
            }
        }
        Ok(())
    }
}

/// Buffers that are all lent out and then all taken back.
pub(crate) struct Window {
    buffers: Vec<Buffer>,
    requests: Vec<Request>,
}

impl Window {
    pub(crate) fn new(world: &World, size: usize, count: usize) -> Result<Self, TransferError> {
        let buffers = (0..count).map(|_| filled(world.gpu.as_ref(), touched(size)));
        Ok(Self {
            buffers: buffers.collect::<Result<_, _>>()?,
            requests: Vec::with_capacity(count),
        })
    }

    #[inline]
    pub(crate) fn post(&mut self, start: impl FnMut(Buffer) -> Request) {
        self.requests.extend(self.buffers.drain(..).map(start));
    }

    #[inline]
    pub(crate) fn wait(&mut self, endpoint: &mut Endpoint) -> Result<(), Error> {
        for request in self.requests.drain(..) {
            let completion = endpoint.wait(request);
            completion.result?;
            self.buffers.push(completion.buffer);
        }
        Ok(())
    }
}

/// A window of messages. Rank 1 acknowledges it once the receives for the next are posted.
pub(crate) struct Stream {
    rank: u32,
    window: Window,
}

impl Stream {
    pub(crate) fn new(rank: u32, window: Window) -> Self {
        Self { rank, window }
    }
}

impl Exercise for Stream {
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error> {
        if self.rank == 0 {
            for _ in 0..count {
                endpoint.recv(Match::new(1, tag::READY), &mut [])?;
                self.window
                    .post(|buffer| endpoint.isend(1, tag::DATA, buffer));
                self.window.wait(endpoint)?;
            }
            return Ok(endpoint
                .recv(Match::new(1, tag::READY), &mut [])
                .map(drop)?);
        }
        for _ in 0..count {
            self.window
                .post(|buffer| endpoint.irecv(Match::new(0, tag::DATA), buffer));
            endpoint.send(0, tag::READY, &[])?;
            self.window.wait(endpoint)?;
        }
        Ok(endpoint.send(0, tag::READY, &[])?)
    }
}
