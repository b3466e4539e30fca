//! The bindings that a launcher would give the ranks of a node.

use std::fmt;
use std::str::FromStr;

use mca_core::CpuSet;
use mca_core::machine::{Machine, Process};

use crate::Error;

/// The most ranks that one node's plan may have.
const RANK_LIMIT: u32 = 4096;

/// What a launcher deals ranks out to, in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapBy {
    /// Cores, which fills one package before the next.
    Core,
    /// NUMA nodes.
    Numa,
    /// Packages.
    Package,
    /// GPUs, in order of PCI address.
    Gpu,
    /// Nothing: the ranks are not bound.
    None,
}

impl fmt::Display for MapBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Core => "core",
            Self::Numa => "numa",
            Self::Package => "package",
            Self::Gpu => "gpu",
            Self::None => "none",
        })
    }
}

impl FromStr for MapBy {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        let all = [Self::Core, Self::Numa, Self::Package, Self::Gpu, Self::None];
        let named = all
            .into_iter()
            .find(|map| map.to_string().eq_ignore_ascii_case(word));
        named.ok_or_else(|| {
            Error::Usage("ranks are mapped by core, numa, package, gpu or none".into())
        })
    }
}

/// Deals `ranks` ranks out over the part of `machine` that `allowed` leaves; empty allows all.
///
/// With more ranks than places, the deal starts again from the first.
pub(super) fn bindings(
    machine: &Machine,
    allowed: &CpuSet,
    map_by: MapBy,
    ranks: u32,
) -> Result<Vec<Process>, Error> {
    if !(1..=RANK_LIMIT).contains(&ranks) {
        return Err(Error::Usage(format!(
            "a plan is for 1 to {RANK_LIMIT} ranks of one node, not {ranks}"
        )));
    }
    let within = |cpus: &CpuSet| {
        if allowed.is_empty() {
            cpus.clone()
        } else {
            cpus.intersection(allowed)
        }
    };
    let bound = |cpus: &CpuSet| {
        let mut place = Process::default();
        (place.cpus, place.allowed_cpus) = (within(cpus), allowed.clone());
        place
    };
    let over = |parts: Vec<&CpuSet>| {
        let mut places: Vec<_> = parts
            .into_iter()
            .map(bound)
            .filter(|place| !place.cpus.is_empty())
            .collect();
        places.sort_by_cached_key(|place| {
            let package = machine
                .packages
                .iter()
                .position(|package| package.cpus.overlaps(&place.cpus));
            (package, place.cpus.iter().next())
        });
        places
    };
    let places = match map_by {
        MapBy::Core if machine.cores.is_empty() => {
            let cpus: Vec<_> = machine
                .cpus
                .iter()
                .map(|cpu| CpuSet::from_iter([cpu]))
                .collect();
            over(cpus.iter().collect())
        }
        MapBy::Core => machine
            .cores
            .iter()
            .map(bound)
            .filter(|core| !core.cpus.is_empty())
            .collect(),
        MapBy::Numa => over(machine.cpu_nodes()),
        MapBy::Package => over(
            machine
                .packages
                .iter()
                .map(|package| &package.cpus)
                .collect(),
        ),
        MapBy::Gpu => {
            let gpus = machine.gpus.iter().filter(|gpu| gpu.location.pci.is_some());
            let mut gpus: Vec<_> = gpus
                .map(|gpu| {
                    let mut place = bound(&gpu.location.cpus);
                    place.gpu = gpu.location.pci;
                    place
                })
                .collect();
            gpus.sort_by_key(|place| place.gpu);
            gpus
        }
        MapBy::None => vec![bound(&CpuSet::default())],
    };
    if places.is_empty() {
        return Err(Error::Usage(format!(
            "cannot map by {map_by}: the machine lists none; map by something else"
        )));
    }
    let rank = |(local_rank, mut place): (u32, Process)| {
        place.local_rank = local_rank;
        place
    };
    Ok((0..ranks)
        .zip(places.into_iter().cycle())
        .map(rank)
        .collect())
}
