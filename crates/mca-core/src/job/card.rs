//! What a process publishes so that others can reach it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::link::Identity;
use crate::machine::Process;
use crate::select::Plan;
use crate::select::degraded::Best;
use crate::select::lanes::LaneLimits;
use crate::select::port::{Port, PortRole, ROUTE_LIMIT};
use crate::words::shortened;

const MAGIC: &[u8; 4] = b"MCAc";
const VERSION: u8 = 2;
const SIZE_LIMIT: usize = 256 << 10;
/// The most ports that a card lists.
pub const PORT_LIMIT: usize = 128;
const HELD_LIMIT: usize = 256;

/// What a process publishes so that others can reach it.
///
/// It holds the endpoint's secret, so share it only within the job. `Debug` leaves the secret out.
#[derive(Debug, Clone, PartialEq)]
#[doc(alias = "address")]
pub struct Card(pub(super) Box<Contents>);

/// Any change to these fields, or to the types in them, needs a new [`VERSION`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) is_big_endian: bool,
    pub(super) identity: Identity,
    pub(super) host: String,
    pub(super) host_id: String,
    pub(super) memory_id: String,
    pub(super) process: Process,
    pub(super) job_wide: Vec<(String, String)>,
    pub(super) requires_rdma: bool,
    pub(super) min_bandwidth: u64,
    pub(super) limits: LaneLimits,
    pub(super) best: Best,
    /// The host's addresses, in order.
    pub(super) held: Vec<IpAddr>,
    /// The best first.
    pub(super) ports: Vec<Port>,
    pub(super) trouble: Option<Trouble>,
}

/// What went wrong in a process, for the others to report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Trouble {
    /// It cannot take part at all.
    Fatal(String),
    /// It can reach no other host.
    Confined(String),
}

/// Why bytes are not a card.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CardError {
    /// They do not begin as a card does.
    #[error("these bytes are not a card; pass on exactly what Card::to_bytes gave")]
    Foreign,
    /// They come from a release with another format.
    #[error(
        "the card has format version {0}, and this release reads {VERSION}; use the same release on every host"
    )]
    Version(u8),
    /// They were cut short or changed.
    #[error("the card is damaged: it was cut short or changed on its way")]
    Damaged,
    /// There are too many.
    #[error("{0} bytes are more than the {SIZE_LIMIT} that a card may have")]
    TooLarge(usize),
}

impl Card {
    /// The card of a process that cannot take part. [`agree`](super::agree()) gives every rank `cause`.
    pub fn of_failure(host: &str, cause: &str) -> Self {
        Self(Box::new(Contents {
            is_big_endian: cfg!(target_endian = "big"),
            identity: Identity::new(0, [0; 16]),
            host: host.to_owned(),
            host_id: String::new(),
            memory_id: String::new(),
            process: Process::default(),
            job_wide: Vec::new(),
            requires_rdma: false,
            min_bandwidth: 0,
            limits: LaneLimits::default(),
            best: Best::default(),
            held: Vec::new(),
            ports: Vec::new(),
            trouble: Some(Trouble::Fatal(shortened(cause))),
        }))
    }

    /// That of one process of a plan, with no identity or ports yet.
    pub(super) fn blank(plan: &Plan, rank: usize) -> Self {
        let (machine, selector) = (plan.host.machine, plan.host.selector);
        let addresses = machine.nics.iter().flat_map(|nic| &nic.addresses);
        let mut held: Vec<_> = addresses
            .filter(|at| at.is_routable())
            .map(|at| at.address())
            .collect();
        held.sort_unstable();
        held.dedup();
        held.truncate(HELD_LIMIT);
        Self(Box::new(Contents {
            host_id: machine.host_id.clone(),
            memory_id: machine.memory_id.clone(),
            process: plan.ranks[rank].clone(),
            job_wide: selector.job_wide.clone(),
            requires_rdma: selector.rdma,
            min_bandwidth: selector.min_bandwidth,
            limits: plan.limits(rank),
            best: plan.best.clone(),
            held,
            trouble: (plan.confinement())
                .map(|error| Trouble::Confined(shortened(&error.to_string()))),
            ..*Self::of_failure(&machine.name, "").0
        }))
    }

    /// Who its endpoint is.
    pub fn identity(&self) -> Identity {
        self.0.identity
    }

    /// The name of its host, for messages.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// Where its process runs.
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    /// Its links, the best first.
    pub fn ports(&self) -> &[Port] {
        &self.0.ports
    }

    /// The ports that may carry a lane. They have the same indices as in [`Self::ports`].
    pub(super) fn lane_ports(&self) -> &[Port] {
        let mut ports = self.ports().iter();
        let first_watch = ports.position(|port| port.role == PortRole::Watch);
        &self.ports()[..first_watch.unwrap_or(self.ports().len())]
    }

    /// A number that is equal for cards that [share a host](Self::shares_host).
    pub fn host_number(&self) -> u64 {
        if self.0.host_id.is_empty() {
            return self.identity().id;
        }
        let digest = hmac_sha256::Hash::hash(self.0.host_id.as_bytes());
        u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
    }

    /// Whether the two share a kernel and a network namespace.
    pub fn shares_host(&self, other: &Self) -> bool {
        !self.0.host_id.is_empty() && self.0.host_id == other.0.host_id
    }

    pub(super) fn shares_memory(&self, other: &Self) -> bool {
        self.shares_host(other)
            && !self.0.memory_id.is_empty()
            && self.0.memory_id == other.0.memory_id
    }

    pub(super) fn holds(&self, address: IpAddr) -> bool {
        self.0.held.binary_search(&address).is_ok()
    }

    /// The card as bytes, to be carried to its peers by any means.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [&MAGIC[..], &[VERSION]].concat();
        let mut bytes = postcard::to_extend(&self.0, header).expect("a card has only plain data");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`Self::to_bytes`] gave.
    ///
    /// # Errors
    /// If the bytes are damaged, are over 256 KiB, or come from a release with another format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, CardError> {
        if bytes.len() > SIZE_LIMIT {
            return Err(CardError::TooLarge(bytes.len()));
        }
        let rest = match bytes.strip_prefix(MAGIC).ok_or(CardError::Foreign)? {
            [VERSION, rest @ ..] => rest,
            [other, ..] => return Err(CardError::Version(*other)),
            [] => return Err(CardError::Damaged),
        };
        let (body, checksum) = rest.split_last_chunk().ok_or(CardError::Damaged)?;
        if crc32fast::hash(&bytes[..bytes.len() - checksum.len()]) != u32::from_le_bytes(*checksum)
        {
            return Err(CardError::Damaged);
        }
        match postcard::take_from_bytes::<Box<Contents>>(body) {
            Ok((contents, [])) if contents.is_within_limits() => Ok(Self(contents)),
            _ => Err(CardError::Damaged),
        }
    }
}

impl Contents {
    fn is_within_limits(&self) -> bool {
        self.ports.len() <= PORT_LIMIT
            && self
                .ports
                .iter()
                .all(|port| port.routes.len() <= ROUTE_LIMIT)
            && self.held.len() <= HELD_LIMIT
            && self.held.is_sorted()
    }
}
