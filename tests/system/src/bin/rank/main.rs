//! A rank that does as it is told on stdin. Its arguments are parameters: `NAME VALUE ...`.

mod kernel;
mod overtaking;
mod traffic;

use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;

use mca_runtime::{Card, Context, Endpoint, Handle, Key, Match, Region, RemoteRegion};
use mca_system::{Footprint, Lane, Order, Process};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, json};

#[derive(Default)]
struct Rank {
    context: Option<Context>,
    endpoint: Option<Endpoint>,
    handle: Option<Handle>,
    region: Option<Region>,
    remote: Option<RemoteRegion>,
    crowd: Vec<Endpoint>,
}

fn main() {
    // A test that is killed must not leave a suspended or spinning rank behind.
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    let mut rank = Rank::default();
    let mut input = BufReader::with_capacity(1 << 16, io::stdin());
    loop {
        if let Some(endpoint) = &mut rank.endpoint
            && input.buffer().is_empty()
        {
            serve_until_input(endpoint);
        }
        let mut line = String::new();
        if input.read_line(&mut line).unwrap() == 0 {
            return;
        }
        let order = serde_json::from_str(&line).unwrap();
        let answer = rank.obey(order).map_err(|error| error.to_string());
        println!("{}{}", Process::ANSWER, json!(answer));
    }
}

fn serve_until_input(endpoint: &mut Endpoint) {
    let input = io::stdin();
    loop {
        endpoint.progress();
        let at_once = rustix::event::Timespec::default();
        let timeout = (!endpoint.arm()).then_some(&at_once);
        let watched = [input.as_fd(), endpoint.as_fd()];
        let mut watched = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut watched, timeout);
        if !watched[0].revents().is_empty() {
            return;
        }
    }
}

impl Rank {
    fn obey(&mut self, order: Order) -> Result<Value, Box<dyn Error>> {
        Ok(match order {
            Order::ForbidSingleCopy => json!(kernel::forbid_single_copy()?),
            Order::Open => {
                self.endpoint = Some(self.context()?.open()?);
                json!(self.endpoint().card().to_bytes())
            }
            Order::Join => {
                let job = self.context()?.join()?;
                self.endpoint = Some(job.endpoint);
                json!(job.rank)
            }
            Order::AddJob(cards) => {
                let cards = cards.iter().map(|bytes| Card::from_bytes(bytes));
                let cards: Vec<Card> = cards.collect::<Result<_, _>>()?;
                json!(self.endpoint().add_job(&cards)?)
            }
            Order::AddPeer(card) => json!(self.endpoint().add_peer(&Card::from_bytes(&card)?)?),
            Order::Exchange {
                to,
                from,
                lens,
                rounds,
            } => json!(traffic::exchange(
                self.endpoint(),
                &to,
                &from,
                &lens,
                rounds
            )),
            Order::Churn { peers, seed } => {
                json!(traffic::churn(self.endpoint(), &peers, seed, u64::MAX))
            }
            Order::Desert {
                peers,
                seed,
                rounds,
            } => {
                traffic::churn(self.endpoint(), &peers, seed, rounds);
                json!(self.endpoint.take().unwrap().abort())
            }
            Order::Offer { peer, len, count } => {
                for tag in 0..count {
                    let _ = self.endpoint().isend(peer, tag, vec![0; len]);
                }
                Value::Null
            }
            Order::Drain(len, count) => json!(traffic::drain(self.endpoint(), len, count)?),
            Order::Crowd(count, card) => {
                for _ in 0..count {
                    let mut endpoint = self.context()?.open()?;
                    endpoint.add_peer(&Card::from_bytes(&card)?)?;
                    self.crowd.push(endpoint);
                }
                let cards = self.crowd.iter().map(|endpoint| endpoint.card().to_bytes());
                json!(cards.collect::<Vec<_>>())
            }
            Order::Greet => {
                for endpoint in &mut self.crowd {
                    endpoint.send(0, 0, &[0; 8])?;
                    endpoint.recv(Match::any(), &mut [0; 8])?;
                }
                Value::Null
            }
            Order::Overtake(peer, len) => json!(overtaking::send(self.endpoint(), peer, len)?),
            Order::Overtaken(peer, len) => json!(overtaking::receive(self.endpoint(), peer, len)?),
            Order::Spawn { execs } => json!(kernel::spawn(execs)?),
            Order::Attend => {
                self.handle = Some(self.endpoint.take().unwrap().into_threaded()?);
                Value::Null
            }
            Order::Expose(len) => {
                let region = self.endpoint().expose(len)?;
                json!(self.region.insert(region).key().to_bytes())
            }
            Order::Withdraw => {
                let region = self.region.take().unwrap();
                json!(self.endpoint().withdraw(region)?)
            }
            Order::Attach(key) => {
                self.remote = Some(self.endpoint().attach(Key::from_bytes(&key)?)?);
                Value::Null
            }
            Order::Hammer(part) => {
                let remote = self.remote.unwrap();
                match traffic::hammer(self.endpoint(), remote, part)? {}
            }
            Order::Count(times) => {
                let (remote, endpoint) = (self.remote.unwrap(), self.endpoint());
                let olds = (0..times).map(|_| {
                    // Keeps the ranks that map the word from finishing before the others start.
                    std::thread::sleep(std::time::Duration::from_micros(50));
                    endpoint.progress();
                    endpoint.fetch_add(remote, 0, 1)
                });
                json!(olds.collect::<Result<Vec<u64>, _>>()?)
            }
            Order::Load => json!(self.region.as_ref().unwrap().load(0)?),
            Order::Lanes(peer) => {
                let lanes = self.endpoint().lanes(peer).into_iter().map(|lane| Lane {
                    transport: lane.transport,
                    nic: lane.nic,
                    address: lane.address,
                    sent: lane.bytes_sent,
                    received: lane.bytes_received,
                    failovers: lane.failovers,
                });
                json!(lanes.collect::<Vec<_>>())
            }
            Order::Warnings => json!(self.context()?.warnings()),
            Order::Degraded => json!(self.endpoint().degraded()),
            Order::Failure(peer) => json!(self.endpoint().failure(peer).map(traffic::failure)),
            Order::Listeners => json!(kernel::listeners()),
            Order::Footprint => json!(Footprint::now()),
            Order::Close => {
                let closed = self.endpoint.take().unwrap().close();
                *self = Self::default();
                json!(closed?)
            }
        })
    }

    fn context(&mut self) -> Result<&Context, mca_runtime::Error> {
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        let pairs = arguments.chunks(2).map(|pair| (&*pair[0], &*pair[1]));
        let context = match self.context.take() {
            Some(context) => context,
            None => mca_system::builder(&pairs.collect::<Vec<_>>()).build()?,
        };
        Ok(self.context.insert(context))
    }

    fn endpoint(&mut self) -> &mut Endpoint {
        self.endpoint.as_mut().expect("an open endpoint")
    }
}
