//! From a peer's card to the lanes that reach it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mca_core::job::{Card, route};
use mca_core::{Family, Log, log};
use mca_msg::config::{LaneSpec, PeerSpec};
use mca_msg::engine::Engine;
use mca_msg::{Peer, TransferError};

use crate::error::Error;

pub(super) struct Routes {
    pub(super) log: Log,
    pub(super) strict: bool,
    pub(super) degraded: Option<String>,
    /// The context's.
    pub(super) has_warned: Arc<AtomicBool>,
}

impl Routes {
    /// Adds a peer to the engine whose card is `own`, unless it is there.
    pub(super) fn add(
        &mut self,
        engine: &mut Engine,
        own: &Card,
        card: &Card,
        family: Option<Family>,
    ) -> Result<Peer, Error> {
        if let Some(peer) = engine.peer_with_id(card.identity().id) {
            return engine.failure(peer).map_or(Ok(peer), |mut error| {
                if let TransferError::PeerFailed { detail, .. } = &mut error {
                    *detail =
                        format!("{detail}; to be added again, it must open a new endpoint").into();
                }
                Err(error.into())
            });
        }
        let route = route(own, card, family)?;
        if let Some(degraded) = &route.degraded {
            if self.strict {
                return Err(Error::Strict(degraded.clone()));
            }
            self.degraded.get_or_insert_with(|| degraded.clone());
            match self.has_warned.swap(true, Ordering::Relaxed) {
                false => log!(self.log, WARN, "{degraded}"),
                true => log!(self.log, INFO, "{degraded}"),
            }
        }
        let address = |port: usize| &card.ports()[port].link[..];
        let lanes = route.lanes.iter().chain(&route.standbys).enumerate();
        let lanes = lanes.map(|(at, lane)| LaneSpec {
            link: lane.local,
            address: address(lane.remote),
            nic: &card.ports()[lane.remote].nic,
            bandwidth: lane.bandwidth,
            frames: lane.am_bw,
            memory: lane.rma_bw,
            is_standby: at >= route.lanes.len(),
        });
        Ok(engine.add_peer(&PeerSpec {
            identity: card.identity(),
            host: card.host(),
            place: mca_msg::Place::of(card),
            lanes: lanes.collect(),
            watch: route
                .watch
                .map(|watch| (watch.local, address(watch.remote))),
        })?)
    }
}
