//! Places in a machine.

use serde::{Deserialize, Serialize};

use super::address::PciAddress;
use crate::cpuset::CpuSet;

/// Where a device sits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Location {
    /// Its PCI function.
    pub pci: Option<PciAddress>,
    /// The bridges above it, host bridge first. Equal names mean the same bridge.
    pub bridges: Vec<String>,
    /// The CPUs beside it. Empty when that is unknown.
    pub cpus: CpuSet,
    /// The id of its package, where the machine lists none of the CPUs beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<u32>,
    /// What its PCI link carries, in bits per second.
    pub slot_bandwidth: Option<u64>,
}
