//! The patterns on a plain endpoint.

use std::time::{Duration, Instant};

use mca_coll::{Group, Reduction};
use mca_runtime::{Card, Context, Endpoint, Job, Match};

use crate::timing::{median, seconds};
use crate::{CONTROL, DATA, Order, READY, Result, aligned};

const COMPUTATIONS: usize = 15;
const COMPUTING_TIME: Duration = Duration::from_millis(20);

pub(crate) struct Rank {
    context: Context,
    endpoint: Endpoint,
    group: Group,
    rank: u32,
    ranks: u32,
}

impl Rank {
    pub(crate) fn new(context: Context, job: Job, group: Group) -> Self {
        Self {
            context,
            endpoint: job.endpoint,
            group,
            rank: job.rank,
            ranks: job.size,
        }
    }

    pub(crate) fn measure(&mut self, order: &Order) -> Result<f64> {
        self.barrier()?;
        match &*order.pattern {
            "ping-pong" | "ring" => self.ring(order),
            "window" => self.windows(order),
            "stream" => self.stream(order),
            "exchange" | "halo" => self.exchange(order),
            "computing" => self.wait_for_computing_sender(order),
            "allreduce" => {
                let mut buffer = order.buffer();
                let items: &mut [f32] = buffer.as_mut_slice().ok_or("that is no size of items")?;
                self.collective(order, |group, endpoint, _| {
                    group.allreduce(endpoint, items, Reduction::Sum)
                })
            }
            "broadcast" => {
                let mut bytes = order.buffer();
                self.collective(order, |group, endpoint, turn| {
                    group.broadcast(endpoint, bytes.bytes_mut(), turn as u32 % 2)
                })
            }
            "alltoall" => {
                let [sent, mut received] =
                    [(); 2].map(|_| aligned(order.size * self.ranks as usize));
                self.collective(order, |group, endpoint, _| {
                    group.alltoall(endpoint, sent.bytes(), received.bytes_mut())
                })
            }
            "memory" => self.shared_bytes(order),
            "idle" => self.idle_poll(order),
            other => Err(format!("there is no pattern {other}").into()),
        }
    }

    fn time(&mut self, order: &Order, repeat: impl FnMut(&mut Self, u64) -> Result) -> Result<f64> {
        seconds(self.rank, order.seconds, self, Self::agree, repeat)
    }

    fn agree(&mut self, count: u64) -> Result<u64> {
        let mut count = count.to_le_bytes();
        match self.rank {
            0 => (1..self.ranks).try_for_each(|to| self.endpoint.send(to, CONTROL, &count))?,
            _ => drop(self.endpoint.recv(Match::new(0, CONTROL), &mut count)?),
        }
        Ok(u64::from_le_bytes(count))
    }

    fn barrier(&mut self) -> Result {
        Ok(self.group.barrier(&mut self.endpoint)?)
    }

    fn acknowledge(&mut self) -> Result {
        match self.rank {
            0 => drop(self.endpoint.recv(Match::new(1, READY), &mut [])?),
            _ => self.endpoint.send(0, READY, &[])?,
        }
        Ok(())
    }

    /// The rank `step` places after this one, and a message from the one as far before.
    fn neighbours(&self, step: u32) -> (u32, Match) {
        let before = (self.rank + self.ranks - step) % self.ranks;
        ((self.rank + step) % self.ranks, Match::new(before, DATA))
    }

    /// One message goes round all ranks.
    fn ring(&mut self, order: &Order) -> Result<f64> {
        let ((next, wanted), sent, mut received) =
            (self.neighbours(1), order.buffer(), order.buffer());
        let lap = self.time(order, |this, count| {
            for _ in 0..count {
                if this.rank == 0 {
                    this.endpoint.send(next, DATA, sent.bytes())?;
                }
                this.endpoint.recv(wanted, received.bytes_mut())?;
                if this.rank > 0 {
                    this.endpoint.send(next, DATA, sent.bytes())?;
                }
            }
            Ok(())
        });
        Ok(lap? / f64::from(self.ranks))
    }

    /// Rank 1 acknowledges a window once the receives for the next are posted.
    fn windows(&mut self, order: &Order) -> Result<f64> {
        let mut buffers = order.window();
        let mut requests = Vec::new();
        let window = self.time(order, |this, count| {
            for _ in 0..count {
                if this.rank == 1 {
                    let receive = |buffer| this.endpoint.irecv(Match::new(0, DATA), buffer);
                    requests.extend(buffers.drain(..).map(receive));
                }
                this.acknowledge()?;
                if this.rank == 0 {
                    let send = |buffer| this.endpoint.isend(1, DATA, buffer);
                    requests.extend(buffers.drain(..).map(send));
                }
                for request in requests.drain(..) {
                    let done = this.endpoint.wait(request);
                    done.result?;
                    buffers.push(done.buffer);
                }
            }
            this.acknowledge()
        });
        Ok(window? / buffers.len() as f64)
    }

    fn stream(&mut self, order: &Order) -> Result<f64> {
        let mut bytes = order.buffer();
        self.time(order, |this, count| {
            for _ in 0..count {
                match this.rank {
                    0 => this.endpoint.send(1, DATA, bytes.bytes())?,
                    _ => drop(this.endpoint.recv(Match::new(0, DATA), bytes.bytes_mut())?),
                }
            }
            this.acknowledge()
        })
    }

    /// A halo is written before each send, so that the receiver's cache cannot have it already.
    fn exchange(&mut self, order: &Order) -> Result<f64> {
        let ((next, wanted), mut sent, mut received) =
            (self.neighbours(1), order.buffer(), order.buffer());
        let is_halo = order.pattern == "halo";
        self.time(order, |this, count| {
            for turn in 0..count {
                if is_halo {
                    sent.bytes_mut().fill(turn as u8);
                }
                (this.endpoint).sendrecv(next, DATA, sent.bytes(), wanted, received.bytes_mut())?;
            }
            this.barrier()
        })
    }

    fn collective(
        &mut self,
        order: &Order,
        mut call: impl FnMut(
            &mut Group,
            &mut Endpoint,
            u64,
        ) -> std::result::Result<(), mca_runtime::Error>,
    ) -> Result<f64> {
        self.time(order, |this, count| {
            (0..count).try_for_each(|turn| call(&mut this.group, &mut this.endpoint, turn))?;
            this.barrier()
        })
    }

    /// How long rank 0 waits for a message whose sender computes once it has started it. Rank 0
    /// then computes too.
    fn wait_for_computing_sender(&mut self, order: &Order) -> Result<f64> {
        self.ring(order)?;
        let (mut buffer, mut samples) = (order.buffer(), Vec::new());
        for _ in 0..COMPUTATIONS {
            self.barrier()?;
            let start = Instant::now();
            let request = match self.rank {
                0 => self.endpoint.irecv(Match::new(1, DATA), buffer),
                _ => self.endpoint.isend(0, DATA, buffer),
            };
            while self.rank == 1 && start.elapsed() < COMPUTING_TIME {}
            buffer = self.endpoint.wait(request).into_result()?.1;
            samples.push(start.elapsed().as_secs_f64());
            while start.elapsed() < COMPUTING_TIME {}
        }
        Ok(median(samples))
    }

    /// The most shared memory that a rank has resident, once all have sent 16 messages to all.
    fn shared_bytes(&mut self, order: &Order) -> Result<f64> {
        let (sent, mut received) = (order.buffer(), order.buffer());
        for step in (1..self.ranks).flat_map(|step| [step; 16]) {
            let (to, wanted) = self.neighbours(step);
            (self.endpoint).sendrecv(to, DATA, sent.bytes(), wanted, received.bytes_mut())?;
        }
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mut words = status
            .split_whitespace()
            .skip_while(|&it| it != "RssShmem:");
        let mut most = [words.nth(1).ok_or("there is no RssShmem")?.parse::<f64>()?];
        (self.group).allreduce(&mut self.endpoint, &mut most, Reduction::Max)?;
        Ok(most[0] * 1024.0)
    }

    /// A poll that finds nothing, by an endpoint of rank 0 that has talked with `size` of rank 1's.
    fn idle_poll(&mut self, order: &Order) -> Result<f64> {
        let (other, mut own) = (1 - self.rank, Vec::new());
        for _ in 0..order.size {
            if self.rank == 1 || own.is_empty() {
                own.push(self.context.open()?);
            }
            let endpoint = own.last_mut().ok_or("none is open")?;
            (self.endpoint).send(other, DATA, &endpoint.card().to_bytes())?;
            let (_, card) = self.endpoint.recv_vec(Match::new(other, DATA), 1 << 16)?;
            let peer = endpoint.add_peer(&Card::from_bytes(&card)?)?;
            endpoint.sendrecv(peer, DATA, &[0u8], Match::new(peer, DATA), &mut [0u8])?;
        }
        let poll = self.time(order, |this, count| {
            (0..count * u64::from(this.rank == 0)).for_each(|_| _ = own[0].progress());
            Ok(())
        });
        own.into_iter().for_each(Endpoint::abort);
        poll
    }
}
