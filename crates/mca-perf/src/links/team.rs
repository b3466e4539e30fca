//! The ranks, playing rounds in step through the bootstrap.

use std::collections::BTreeMap;
use std::time::Duration;

use mca_core::Exchange;
use mca_runtime::{Card, Context, Endpoint, Error, Peer, TransferError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cluster::{Cluster, Link};
use super::ports::Ports;
use super::probe::{self, Caller, Limits};
use super::survey::{Outcome, Sample, Trial};
use crate::console::{Progress, bar};
use crate::failure::Failure;

/// A host has one endpoint that only calls, and one that only listens, so each link is a connection of its own.
const CALLER: usize = 0;
const LISTENER: usize = 1;

/// A card, or why there is none.
type Published = Result<Vec<u8>, String>;

/// An endpoint for one round. What is stuck in it must not hold up the next.
struct Throwaway(Result<Endpoint, String>);

impl Drop for Throwaway {
    fn drop(&mut self) {
        if let Ok(endpoint) = std::mem::replace(&mut self.0, Err(String::new())) {
            endpoint.abort();
        }
    }
}

impl Throwaway {
    fn publish(&self) -> Published {
        let endpoint = self.0.as_ref().map_err(String::clone)?;
        Ok(endpoint.card().to_bytes())
    }

    fn add(&mut self, card: &Published) -> Result<Peer, String> {
        let endpoint = self.0.as_mut().map_err(|error| error.clone())?;
        let card = Card::from_bytes(card.as_ref()?).map_err(|error| error.to_string())?;
        endpoint.add_peer(&card).map_err(|error| error.to_string())
    }
}

pub(super) struct Team {
    exchange: Box<dyn Exchange>,
    bootstrap_timeout: Duration,
    /// How long the others may still be busy with a round.
    lag: Duration,
    progress: Progress,
}

impl Team {
    pub(super) fn meet(context: &Context) -> Result<Self, Error> {
        let exchange = context.exchange()?;
        Ok(Self {
            bootstrap_timeout: context.params().get("bootstrap_timeout")?,
            lag: Duration::ZERO,
            progress: Progress::new(exchange.rank() == 0),
            exchange,
        })
    }

    pub(super) fn rank(&self) -> usize {
        self.exchange.rank() as usize
    }

    pub(super) fn size(&self) -> u32 {
        self.exchange.size()
    }

    /// Every rank's value, in rank order.
    pub(super) fn gather<T: DeserializeOwned>(
        &mut self,
        mine: &impl Serialize,
    ) -> Result<Vec<T>, Failure> {
        let garbled = |error| {
            Failure::failed(format!(
                "a rank's message is garbled: {error}; run the same release and test on every rank"
            ))
        };
        let mine = postcard::to_stdvec(mine).map_err(garbled)?;
        let timeout = self.bootstrap_timeout.saturating_add(self.lag);
        let all = match self.exchange.all_gather(&mine, timeout) {
            Err(error) if !self.lag.is_zero() => {
                return Err(Failure::failed(format!(
                    "every rank had started, and one has since died or hung: {error}"
                )));
            }
            all => all.map_err(Error::from)?,
        };
        all.iter()
            .map(|bytes| postcard::from_bytes(bytes).map_err(garbled))
            .collect()
    }

    /// Plays this rank's part in `rounds`, and gives the samples of all ranks.
    pub(super) fn play(
        &mut self,
        cluster: &Cluster,
        ports: &Ports,
        trial: Trial,
        rounds: &[Vec<Link>],
        mut limits: Limits,
    ) -> Result<Vec<(Link, Sample)>, Failure> {
        if rounds.is_empty() {
            return Ok(Vec::new());
        }
        let doing = match trial {
            Trial::Reach => "connecting",
            Trial::ReachAgain => "retrying what failed",
            Trial::Speed => "measuring",
            Trial::SpeedAgain => "measuring suspects again",
        };
        if trial == Trial::ReachAgain {
            limits.timeout *= 2;
        }
        self.lag = limits.for_speed() + limits.timeout;
        let here = cluster
            .hosts
            .iter()
            .position(|host| host.rank == self.rank());
        let (mut samples, mut previous) = (Vec::new(), None);
        for (done, round) in rounds.iter().enumerate() {
            let (bar, all) = (bar(done, rounds.len()), rounds.len());
            (self.progress).show(format_args!("{bar} {doing}, round {} of {all}", done + 1));
            // Once all are here, nobody needs the last round's endpoints.
            if done > 0 {
                self.gather::<()>(&())?;
                drop(previous.take());
            }
            let mut part = Part::open(cluster, ports, here, round);
            let cards = self.gather(&part.endpoints.each_ref().map(Throwaway::publish))?;
            samples.extend(part.play(&cards, trial, limits));
            previous = Some(part);
        }
        Ok(self.gather::<Vec<_>>(&samples)?.concat())
    }
}

/// One host's part in a round.
struct Part<'a> {
    cluster: &'a Cluster,
    /// Those that it calls on, and those that it listens on.
    links: [Vec<Link>; 2],
    endpoints: [Throwaway; 2],
}

impl<'a> Part<'a> {
    fn open(cluster: &'a Cluster, ports: &Ports, here: Option<usize>, round: &[Link]) -> Self {
        let own_end = |link: &Link, role: usize| [link.from, link.to][role];
        let links = [CALLER, LISTENER].map(|role| {
            let is_own = |link: &Link| Some(own_end(link, role).host) == here;
            Vec::from_iter(round.iter().copied().filter(is_own))
        });
        let endpoints = [CALLER, LISTENER].map(|role| {
            let Some(end) = links[role].first().map(|link| own_end(link, role)) else {
                return Throwaway(Err(String::new()));
            };
            let host = cluster.host_name(end);
            let opened = ports.contexts[end.port].open();
            Throwaway(opened.map_err(|error| format!("it would not open on {host}: {error}")))
        });
        Self {
            cluster,
            links,
            endpoints,
        }
    }

    /// `cards` are those of all ranks. Gives a sample for each link that this host calls on.
    fn play(
        &mut self,
        cards: &[[Published; 2]],
        trial: Trial,
        limits: Limits,
    ) -> Vec<(Link, Sample)> {
        let (cluster, [calls, heard], [caller, listener]) =
            (self.cluster, &self.links, &mut self.endpoints);
        let cards_of = |host: usize| &cards[cluster.hosts[host].rank];
        let peers = calls
            .iter()
            .map(|&link| (link, caller.add(&cards_of(link.to.host)[LISTENER])));
        let peers = Vec::from_iter(peers);
        let added = heard
            .iter()
            .map(|link| listener.add(&cards_of(link.from.host)[CALLER]));
        let callers = added.flatten().count();
        let is_speed = matches!(trial, Trial::Speed | Trial::SpeedAgain);

        let mut endings = std::thread::scope(|scope| {
            if let Ok(endpoint) = &mut listener.0 {
                let mtu = heard
                    .iter()
                    .map(|&link| cluster.mtu(link))
                    .max()
                    .unwrap_or(0);
                scope.spawn(move || match is_speed {
                    true => probe::answer_speed(endpoint, limits),
                    false => probe::answer_reach(endpoint, callers, mtu, limits),
                });
            }
            let added = peers
                .iter()
                .filter_map(|(link, peer)| Some((*peer.as_ref().ok()?, cluster.mtu(*link))));
            let mtus = BTreeMap::from_iter(added);
            let (Ok(endpoint), Some(&first)) = (&mut caller.0, mtus.keys().next()) else {
                return BTreeMap::new();
            };
            match is_speed {
                true => [(first, Caller::new(endpoint, limits).speed(first))].into(),
                false => Caller::new(endpoint, limits).reach(&mtus),
            }
        });

        let sample = |(link, peer): (Link, Result<Peer, String>)| {
            let ending = peer.as_ref().ok().and_then(|peer| endings.remove(peer));
            let (outcome, error) = ending.unwrap_or((Outcome::Silent, None));
            let lanes = caller.0.as_ref().ok().zip(peer.as_ref().ok());
            let lane = lanes.and_then(|(endpoint, &peer)| endpoint.lanes(peer).into_iter().next());
            let sample = Sample {
                outcome,
                transport: lane.map(|lane| lane.transport),
                error: peer.err().or(error.map(cause)),
            };
            (link, sample)
        };
        peers.into_iter().map(sample).collect()
    }
}

/// A peer's number means nothing outside its round.
fn cause(error: TransferError) -> String {
    match error {
        TransferError::PeerFailed { detail, .. } => detail.to_string(),
        other => other.to_string(),
    }
}
