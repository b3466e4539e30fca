//! What is timed with puts, in the manner of `ucx_perftest`'s `ucp_put_lat` and `ucp_put_bw`.

use mca_runtime::{Buffer, DeviceBuffer, Endpoint, Error, Key, Match, Region, RemoteRegion};

use crate::exercise::Exercise;
use crate::failure::Failure;
use crate::memory::touched;
use crate::two_sided::Window;
use crate::world::{World, tag};

/// Room for a key on its way to a peer.
const KEY_LIMIT: usize = 4096;
/// How many looks at its memory a waiting rank takes before it makes progress and yields.
const LOOKS_PER_PROGRESS: u32 = 16;
const LOOKS_PER_YIELD: u32 = 1 << 14;

/// This rank's region, and those of the ranks that it works with.
pub(crate) struct Regions {
    pub(crate) mine: Region,
    pub(crate) theirs: Vec<RemoteRegion>,
    peers: Vec<u32>,
}

impl Regions {
    /// Each of `peers` calls this too, naming this rank.
    pub(crate) fn share(world: &mut World, len: usize, peers: Vec<u32>) -> Result<Self, Failure> {
        let mine = world.endpoint().expose(len)?;
        Self::swap(world, mine, peers)
    }

    /// The same, for a region that is there.
    pub(crate) fn swap(world: &mut World, mine: Region, peers: Vec<u32>) -> Result<Self, Failure> {
        let endpoint = world.endpoint();
        for &peer in &peers {
            endpoint.send(peer, tag::CONTROL, &mine.key().to_bytes())?;
        }
        let mut theirs = Vec::new();
        for &peer in &peers {
            let mut key = [0; KEY_LIMIT];
            let status = endpoint.recv(Match::new(peer, tag::CONTROL), &mut key)?;
            theirs.push(endpoint.attach(Key::from_bytes(&key[..status.len])?)?);
        }
        Ok(Self {
            mine,
            theirs,
            peers,
        })
    }

    /// Withdraws the region once every peer is done with it, and gives the buffer that it was made from.
    pub(crate) fn end(self, world: &mut World) -> Result<Buffer, Failure> {
        let endpoint = world.endpoint();
        endpoint.flush_all()?;
        for remote in self.theirs {
            endpoint.detach(remote);
        }
        for &peer in &self.peers {
            endpoint.send(peer, tag::READY, &[])?;
        }
        for &peer in &self.peers {
            endpoint.recv(Match::new(peer, tag::READY), &mut [])?;
        }
        Ok(endpoint.reclaim(self.mine)?)
    }
}

/// A put there and one back. Each rank watches the last byte of its region for the next number.
pub(crate) struct PingPong {
    pub(crate) regions: Regions,
    rank: u32,
    payload: Vec<u8>,
}

impl PingPong {
    pub(crate) fn new(world: &mut World, size: usize) -> Result<Self, Failure> {
        if size == 0 {
            return Err(Failure::usage(
                "a put of no bytes cannot be seen to arrive: raise --size",
            ));
        }
        let rank = world.rank();
        let mut payload = touched(size);
        payload[size - 1] = 0;
        let regions = Regions::share(world, size.next_multiple_of(8), vec![1 - rank])?;
        Ok(Self {
            regions,
            rank,
            payload,
        })
    }

    #[inline]
    fn await_number(&self, endpoint: &mut Endpoint, number: u8) -> Result<(), Error> {
        let last = self.payload.len() - 1;
        let mut looks = 0u32;
        while self.regions.mine.load(last & !7)?.to_ne_bytes()[last & 7] != number {
            looks = looks.wrapping_add(1);
            if looks.is_multiple_of(LOOKS_PER_PROGRESS) {
                endpoint.progress();
                endpoint.failure(1 - self.rank).map_or(Ok(()), Err)?;
            }
            if looks.is_multiple_of(LOOKS_PER_YIELD) {
                std::thread::yield_now();
            }
        }
        Ok(())
    }
}

impl Exercise for PingPong {
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error> {
        let last = self.payload.len() - 1;
        for _ in 0..count {
            let number = self.payload[last].wrapping_add(1);
            self.payload[last] = number;
            if self.rank == 1 {
                self.await_number(endpoint, number)?;
            }
            endpoint.put(self.regions.theirs[0], 0, &self.payload)?;
            if self.rank == 0 {
                self.await_number(endpoint, number)?;
            }
        }
        Ok(())
    }
}

/// Windows of puts to one place, flushed after the last. Rank 1 only makes progress.
pub(crate) struct Stream {
    pub(crate) regions: Regions,
    window: Option<Window>,
}

impl Stream {
    pub(crate) fn new(world: &mut World, size: usize, window: usize) -> Result<Self, Failure> {
        let rank = world.rank();
        let mine = match world.gpu.clone() {
            Some(gpu) => (world.endpoint()).expose_buffer(DeviceBuffer::new(&gpu, size)?)?,
            None => world.endpoint().expose(size.max(1))?,
        };
        Ok(Self {
            regions: Regions::swap(world, mine, vec![1 - rank])?,
            window: (rank == 0)
                .then(|| Window::new(world, size, window))
                .transpose()?,
        })
    }
}

impl Exercise for Stream {
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error> {
        let Some(window) = &mut self.window else {
            return Ok(());
        };
        for _ in 0..count {
            window.post(|buffer| endpoint.iput(self.regions.theirs[0], 0, buffer));
            window.wait(endpoint)?;
        }
        Ok(endpoint.flush(1)?)
    }
}
