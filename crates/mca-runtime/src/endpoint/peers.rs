//! Adding and dropping peers, by their cards.

use std::net::IpAddr;

use mca_core::__private::{Route, route};
use mca_core::job::{Card, agree};
use mca_core::{Family, log};
use mca_msg::__private::{LaneSpec, PeerSpec};
use mca_msg::{Peer, TransferError};

use super::Endpoint;
use crate::Error;

/// One way to a peer, and what it has carried.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneUse {
    /// The transport.
    pub transport: String,
    /// This end's device.
    pub nic: String,
    /// This end's address, where peers are reached by IP.
    pub address: Option<IpAddr>,
    /// Bytes of messages and puts sent on it.
    pub bytes_sent: u64,
    /// Bytes of messages and gets received on it.
    pub bytes_received: u64,
}

impl Endpoint {
    /// What a peer needs to reach this endpoint. It holds a secret: show it only to the job.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Adds a peer, at any time, and returns its number. The peer must add this endpoint's card too.
    ///
    /// This endpoint's own card gives the number for sending to itself. A card that was added before
    /// gives the same number again.
    ///
    /// # Errors
    /// If the two cannot talk, in which case the peer gets the same error, or if the peer has
    /// failed or been removed: it must then open a new endpoint.
    pub fn add_peer(&mut self, card: &Card) -> Result<Peer, Error> {
        if let Some(peer) = self.engine.peer_with_id(card.identity().id) {
            return self
                .failure(peer)
                .map_or(Ok(peer), |error| Err(error.into()));
        }
        let route = self.route_to(card, None)?;
        self.connect(card, &route)
    }

    /// Adds a whole job, this endpoint included, so that each peer's number is its place in `cards`.
    ///
    /// # Errors
    /// If any two of them cannot talk, in which case every rank gets the same error.
    pub fn add_job(&mut self, cards: &[Card]) -> Result<(), Error> {
        let family = agree(cards)?.family;
        let mut ids: Vec<u64> = cards.iter().map(|card| card.identity().id).collect();
        ids.sort_unstable();
        ids.dedup();
        if self.engine.failure(0) != Some(TransferError::UnknownPeer(0))
            || ids.len() != cards.len()
            || !ids.contains(&self.card.identity().id)
        {
            return Err(Error::Usage(
                "add_job takes each rank's card once, this endpoint's too, and must come before \
                 any other peer is added"
                    .into(),
            ));
        }
        for card in cards {
            let route = self.route_to(card, family)?;
            self.connect(card, &route)?;
        }
        Ok(())
    }

    fn route_to(&mut self, card: &Card, family: Option<Family>) -> Result<Route, Error> {
        let route = route(&self.card, card, family)?;
        if let Some(degraded) = &route.degraded {
            if self.strict {
                return Err(Error::Strict(degraded.clone()));
            }
            // Each of a thousand peers may give its own cause, and the first says enough.
            if self.degraded.is_none() {
                log!(self.log, WARN, "{degraded}");
                self.degraded = Some(degraded.clone());
            } else {
                log!(self.log, INFO, "{degraded}");
            }
        }
        Ok(route)
    }

    fn connect(&mut self, card: &Card, route: &Route) -> Result<Peer, Error> {
        let lanes = route.lanes.iter().map(|lane| LaneSpec {
            link: lane.local,
            address: &card.ports()[lane.remote].link,
            bandwidth: lane.bandwidth,
            frames: lane.am_bw,
            memory: lane.rma_bw,
        });
        let peer = self.engine.add_peer(&PeerSpec {
            identity: card.identity(),
            host: card.host(),
            lanes: lanes.collect(),
        });
        Ok(peer?)
    }

    /// Drops a peer at once, with whatever is on its way to it or waiting from it.
    ///
    /// Its requests end with [`Cause::Removed`](crate::Cause::Removed). Its number is not used again.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.engine.remove_peer(peer);
    }

    /// Why `peer` cannot be reached, or `None` while it can.
    pub fn failure(&mut self, peer: Peer) -> Option<TransferError> {
        self.engine.failure(peer)
    }

    /// The oldest failure of a peer that no call or completion has reported.
    pub fn next_failure(&mut self) -> Option<TransferError> {
        self.engine.next_failure()
    }

    /// The lanes to `peer`. The first carries small messages.
    pub fn lanes(&self, peer: Peer) -> Vec<LaneUse> {
        let describe = |(link, bytes_sent, bytes_received): (usize, u64, u64)| {
            let port = &self.card.ports()[link];
            LaneUse {
                transport: port.transport.clone(),
                nic: port.nic.clone(),
                address: port.address.map(|cidr| cidr.address()),
                bytes_sent,
                bytes_received,
            }
        };
        self.engine.lanes(peer).into_iter().map(describe).collect()
    }

    /// The cause and remedy, if the way to some peer is slower than this host allows.
    pub fn degraded(&self) -> Option<&str> {
        self.degraded.as_deref()
    }
}
