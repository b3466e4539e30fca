//! The header's enumerations. A value's code is its position.

use mca_core::machine::Fabric;
use mca_core::param::Layer;
use mca_core::{ListSubject, Reason};
use tracing::Level;

/// Codes count from 1 here, so that 0 can mean no logging.
pub(crate) const LEVELS: [Level; 5] = [
    Level::ERROR,
    Level::WARN,
    Level::INFO,
    Level::DEBUG,
    Level::TRACE,
];

pub(crate) const LAYERS: [Layer; 8] = [
    Layer::Default,
    Layer::Runtime,
    Layer::System,
    Layer::User,
    Layer::NamedFile,
    Layer::Environment,
    Layer::CommandLine,
    Layer::Override,
];

pub(crate) const FABRICS: [Fabric; 10] = [
    Fabric::Unknown,
    Fabric::Memory,
    Fabric::Loopback,
    Fabric::Ethernet,
    Fabric::Iwarp,
    Fabric::Roce,
    Fabric::InfiniBand,
    Fabric::Efa,
    Fabric::Slingshot,
    Fabric::OmniPath,
];

/// A fabric's code, and its name if it is a plugin's own. That has no code, so an old plugin sees it as unknown.
pub(crate) fn encode_fabric(fabric: &Fabric) -> (u32, Option<&str>) {
    let name = match fabric {
        Fabric::Other(own) => Some(own.name()),
        _ => None,
    };
    (encode(&FABRICS, *fabric), name)
}

pub(crate) fn decode_fabric(code: u32, name: Option<String>, rdma: bool) -> Result<Fabric, String> {
    match (decode(&FABRICS, code), name) {
        (Fabric::Unknown, Some(name)) => Fabric::other(&name, rdma).ok_or_else(|| {
            format!("{name:?} cannot name a fabric: use 1 to 23 letters, digits, - and _")
        }),
        (known, _) => Ok(known),
    }
}

pub(crate) const REASONS: [Reason; 7] = [
    Reason::Library,
    Reason::NoDevice,
    Reason::CannotOpen,
    Reason::Down,
    Reason::NoAddress,
    Reason::Excluded,
    Reason::Misconfigured,
];

pub(crate) const SUBJECTS: [ListSubject; 2] = [ListSubject::Port, ListSubject::Driver];

pub(crate) const ALIAS_PRIORITY: u32 = 0;
pub(crate) const ALIAS_VERBOSE: u32 = 1;
pub(crate) const ALIAS_OPEN_MPI: u32 = 2;
pub(crate) const ALIAS_COMPONENT: u32 = 3;

pub(crate) const ACCESS_READ: u32 = 0;
pub(crate) const ACCESS_WRITE: u32 = 1;
pub(crate) const ACCESS_REGION: u32 = 2;
pub(crate) const ACCESS_READ_WRITE: u32 = 3;
pub(crate) const ACCESS_LOCAL: u32 = 4;

pub(crate) const LINK_REPORTS_DEATH: u64 = 1;
pub(crate) const LINK_READ_WRITE: u64 = 2;
pub(crate) const LINK_PACES_GETS: u64 = 4;

pub(crate) const ATOMIC_ADD: u32 = 0;
pub(crate) const ATOMIC_SWAP: u32 = 1;
pub(crate) const ATOMIC_COMPARE_SWAP: u32 = 2;

pub(crate) const OUTCOME_FULL: u32 = 0;
pub(crate) const OUTCOME_STARTED: u32 = 1;
pub(crate) const OUTCOME_DONE: u32 = 2;

pub(crate) const SLEEP_UNTIL_READABLE: u64 = u64::MAX;

/// The code of `value`, or 0 if it has none.
pub(crate) fn encode<T: PartialEq>(all: &[T], value: T) -> u32 {
    all.iter().position(|known| *known == value).unwrap_or(0) as u32
}

/// The value with this code. One from a later release reads as the first.
pub(crate) fn decode<T: Copy>(all: &[T], code: u32) -> T {
    *all.get(code as usize).unwrap_or(&all[0])
}
