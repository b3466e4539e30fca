//! One engine, and the calls that a script can make on it.

use std::time::Duration;

use mca_core::Log;
use mca_core::gpu::Bans;
use mca_core::link::{Atomic, Identity};
use mca_msg::config::{LaneSpec, LinkSpec, Mode, PeerSpec, Settings};
use mca_msg::engine::Engine;
use mca_msg::{Cause, Key, Match, Message, Op, Place, Region, RemoteRegion, Request};
use mca_sys::ForkGuard;

use super::link::{PEER, ScriptedLink, Shared};
use crate::selection::EXAMPLE;

// The bits of a setup.
pub(super) const TWO_LANES: u8 = 1;
pub(super) const BULK: u8 = 1 << 1;
pub(super) const MEMORY: u8 = 1 << 2;
pub(super) const BY_GET: u8 = 1 << 3;
pub(super) const BY_PUT: u8 = 1 << 4;
pub(super) const TIGHT: u8 = 1 << 5;
pub(super) const ATTENDED: u8 = 1 << 6;

#[derive(Clone, Copy)]
pub(super) enum Call {
    Send,
    Recv,
    RecvAlloc,
    Claim,
    RecvClaimed,
    Attach,
    Put,
    PutSignal,
    Get,
    Atomic,
    Flush,
    Counter,
    Detach,
    Withdraw,
    Retract,
    Recall,
    Abandon,
    Timeout,
    Ping,
    Close,
}

impl Call {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 20] = [
        Self::Send,
        Self::Recv,
        Self::RecvAlloc,
        Self::Claim,
        Self::RecvClaimed,
        Self::Attach,
        Self::Put,
        Self::PutSignal,
        Self::Get,
        Self::Atomic,
        Self::Flush,
        Self::Counter,
        Self::Detach,
        Self::Withdraw,
        Self::Retract,
        Self::Recall,
        Self::Abandon,
        Self::Timeout,
        Self::Ping,
        Self::Close,
    ];
}

pub(super) struct End {
    engine: Engine,
    /// That of `region`, even once it has been withdrawn.
    pub(super) key: Key,
    region: Option<Region>,
    remote: Option<RemoteRegion>,
    claimed: Option<Message>,
    requests: Vec<Request>,
}

fn identity(end: usize) -> Identity {
    Identity::new(end as u64 + 1, [end as u8 + 1; 16])
}

fn settings(end: usize, setup: u8) -> Settings {
    let (Identity { id, secret, .. }, is_tight) = (identity(end), setup & TIGHT != 0);
    Settings {
        id,
        secret,
        host: "own".into(),
        host_number: id,
        log: Log::framework(EXAMPLE.params(), "transport"),
        eager_limit: None,
        eager_window: if is_tight { 3000 } else { 1 << 20 },
        max_announced: if is_tight { 2 } else { 1000 },
        rndv_mode: match (setup & BY_GET != 0, setup & BY_PUT != 0) {
            (false, false) => Mode::Auto,
            (true, false) => Mode::Get,
            (false, true) => Mode::Put,
            (true, true) => Mode::Frames,
        },
        max_rndv_lanes: 2,
        max_rma_lanes: 2,
        card_atomics: false,
        peer_timeout: Some(Duration::from_secs(10)),
        silence_fails: false,
        close_timeout: Duration::from_secs(5),
        gpu_bans: Bans::default(),
    }
}

impl End {
    /// End 0 or 1, with the other as its peer and a region exposed.
    pub(super) fn new(net: &Shared, end: usize, setup: u8) -> Self {
        let has = |bit: u8| setup & bit != 0;
        let lanes = 1 + usize::from(has(TWO_LANES));
        let link = |lane: usize| LinkSpec {
            link: Box::new(ScriptedLink::new(
                net.clone(),
                end,
                lane,
                has(BULK),
                has(MEMORY),
            )),
            name: format!("lane {lane}"),
            nic: format!("nic{lane}"),
            is_down: Box::new(|| false),
            cheap_to_poll: false,
        };
        let lane = |link: usize| LaneSpec {
            link,
            address: &[],
            nic: "nic",
            bandwidth: None,
            frames: true,
            memory: has(MEMORY),
            is_standby: false,
        };
        let process = ForkGuard::new().expect("a page can be mapped");
        let links = (0..lanes).map(link).collect();
        let mut engine = Engine::new(links, settings(end, setup), process, Duration::ZERO);
        let (other, mut place) = (identity(1 - end), Place::default());
        (place.id, place.host) = (other.id, other.id);
        let peer = PeerSpec {
            identity: other,
            host: "other",
            place,
            lanes: (0..lanes).map(lane).collect(),
            watch: None,
        };
        assert_eq!(engine.add_peer(&peer), Ok(PEER));
        if has(ATTENDED) {
            engine.set_attended();
        }
        let region = engine.expose(16 << 10).expect("the region is small");
        Self {
            engine,
            key: region.key(),
            region: Some(region),
            remote: None,
            claimed: None,
            requests: Vec::new(),
        }
    }

    /// Makes progress, and collects what has finished.
    pub(super) fn progress(&mut self, now: Duration) {
        self.engine.progress(now);
        while let Some(request) = self.engine.oldest_ready() {
            let output = self.engine.take(request).output;
            self.remote = output.region().or(self.remote);
            if let Some(message) = output.into_message() {
                self.claimed = Some(message);
            }
        }
    }

    /// `size` is a length, as four bits of a number and four of a shift. `which` is a tag, a word of the region or
    /// a recent request. `None` if there is nothing to make the call on.
    pub(super) fn call(&mut self, call: Call, size: u8, which: u8, theirs: Key) -> Option<()> {
        let len = usize::from(size & 15) << (size >> 4).min(13);
        let (tag, offset) = (u64::from(which % 4), 8 * usize::from(which));
        let wanted = if tag == 3 {
            Match::any()
        } else {
            Match::new(PEER, tag)
        };
        let buffer = || vec![0u8; len];
        let recent = self.requests.iter().rev().nth(which.into()).copied();
        let op = match call {
            Call::Send => Op::send(PEER, tag, buffer()),
            Call::Recv => Op::recv(wanted, buffer()),
            Call::RecvAlloc => Op::recv_alloc(wanted, len),
            Call::Claim => Op::claim(wanted),
            Call::RecvClaimed => Op::recv_claimed(self.claimed.take()?, buffer()),
            Call::Attach => Op::attach(theirs),
            Call::Put => Op::put(self.remote?, offset, buffer()),
            Call::PutSignal => Op::put_signal(&[self.remote?], offset, buffer(), 0),
            Call::Get => Op::get(self.remote?, offset, buffer()),
            Call::Atomic => Op::atomic(self.remote?, offset, Atomic::Add(1)),
            Call::Flush => Op::flush(PEER),
            Call::Counter => Op::counter(self.region.as_ref()?, offset, 1),
            Call::Withdraw => Op::withdraw(self.region.take()?),
            Call::Detach => return self.remote.map(|it| self.engine.detach(it)),
            Call::Retract => return recent.map(|it| self.engine.retract(it)),
            Call::Recall => return recent.map(|it| self.engine.recall(it)),
            Call::Abandon => return recent.map(|it| self.engine.abandon(it)),
            Call::Timeout => {
                let timeout = Duration::from_millis(size.into());
                return recent.map(|it| self.engine.set_timeout(it, timeout));
            }
            Call::Ping => {
                let is_usable = self.engine.open().is_ok() && self.engine.failure(PEER).is_none();
                return is_usable.then(|| self.engine.call(PEER));
            }
            Call::Close => {
                self.requests.push(self.engine.close(tag == 0));
                return Some(());
            }
        };
        self.requests.push(self.engine.submit(op));
        Some(())
    }

    /// Whether it has failed its peer for breaking the protocol.
    pub(super) fn has_refused(&mut self) -> bool {
        self.engine.failure(PEER).and_then(|it| it.cause()) == Some(Cause::Protocol)
    }
}
