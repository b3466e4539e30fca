//! Which RDMA ports a process is held to, and what a library must know to use them.

use std::collections::BTreeSet;

use mca_core::machine::{Fabric, Nic, RdmaPort};
use mca_core::select::{Choice, NicUse};

use super::own::Own;
use super::picks::Picks;
use super::sockets;

/// Each renumbers the GPUs that a process sees.
const GPU_MASKS: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "NEURON_RT_VISIBLE_CORES",
];
const DEFAULT_PARTITION: u16 = 0x7fff;

/// The ports to hand on.
pub(super) struct Share {
    /// Never empty.
    pub(super) nics: Vec<NicUse>,
    /// They are this rank's own. Otherwise the library is left to choose among them.
    pub(super) is_pinned: bool,
}

impl Share {
    /// This rank's lanes if they are known to suit it. A library left alone weighs each port's distance from the
    /// buffer, and `exec` may be starting a launcher whose workers all inherit what it sets.
    pub(super) fn of_rank(picks: &Picks, choice: &Choice) -> Self {
        let is_alone = picks
            .launch()
            .is_some_and(|launch| launch.local_size == Some(1));
        let is_a_rank = !picks.process.rank_unknown && !is_alone;
        let has_gpus = !picks.machine.gpus.is_empty();
        let is_known = match picks.process.gpu {
            Some(_) => true,
            None if has_gpus => {
                !is_masked(picks) && (picks.is_placed || is_a_rank && suits_its_gpu(picks, choice))
            }
            None => picks.is_placed || is_a_rank,
        };
        if sockets::are_apart(picks, choice.usable()) || has_gpus && !is_known {
            return Self::of_node(choice);
        }
        Self {
            nics: match is_known {
                true => sockets::lanes(picks, choice),
                false => choice.nearest().to_vec(),
            },
            is_pinned: is_known || choice.nearest().len() == 1,
        }
    }

    /// Every port that some rank of the node could be given.
    pub(super) fn of_node(choice: &Choice) -> Self {
        Self {
            nics: choice.usable().to_vec(),
            is_pinned: choice.usable().len() == 1,
        }
    }

    /// Their names with their port numbers, such as `mlx5_0:1`.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.nics.iter().map(|nic| &*nic.port)
    }

    /// The slot of the RoCE GID of the chosen address. One variable covers all ports, so they must agree.
    pub(super) fn gid_index(&self, picks: &Picks) -> Option<u32> {
        agreed(self.nics.iter().map(|nic| {
            let address = nic.address.filter(|_| nic.fabric == Fabric::Roce)?;
            Some(verbs(picks, nic)?.gid_for(Some(address))?.index)
        }))
    }

    /// The partition that an include list asks for, without its membership bit.
    pub(super) fn partition_key(&self, picks: &Picks) -> Option<u16> {
        let terms = sockets::included(picks);
        let key = agreed(self.nics.iter().map(|used| {
            let nic = interface(picks, used)?;
            let is_asked_for = nic.rdma.is_none()
                || terms.contains(nic.interface.as_ref()?)
                || nic
                    .addresses
                    .iter()
                    .any(|own| sockets::is_asked_for(picks, own.address()));
            nic.partition_key().filter(|_| is_asked_for)
        }));
        key.map(|key| key & DEFAULT_PARTITION)
            .filter(|&key| key != DEFAULT_PARTITION)
    }
}

fn agreed<T: Ord>(values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let mut values: BTreeSet<_> = values.collect();
    values.pop_first()?.filter(|_| values.is_empty())
}

fn is_masked(picks: &Picks) -> bool {
    let all: Vec<_> = (0..picks.machine.gpus.len())
        .map(|n| n.to_string())
        .collect();
    let mut masks = GPU_MASKS.into_iter().filter_map(Own::variable);
    masks.any(|mask| mask != all.join(","))
}

/// Whether the chosen NIC is also beside the GPU that programs take by their local rank.
fn suits_its_gpu(picks: &Picks, choice: &Choice) -> bool {
    let mut gpus: Vec<_> = picks
        .machine
        .gpus
        .iter()
        .map(|gpu| gpu.location.pci)
        .collect();
    gpus.sort_unstable();
    let mut process = picks.process.clone();
    process.gpu = gpus[process.local_rank as usize % gpus.len()];
    let is_chosen = |nic: &NicUse| nic.port == choice.nic().port;
    picks
        .choice_of(&process)
        .is_some_and(|beside| beside.nearest().iter().any(is_chosen))
}

pub(super) fn verbs<'a>(picks: &Picks<'a>, nic: &NicUse) -> Option<&'a RdmaPort> {
    picks.nic(nic)?.rdma.as_ref()
}

/// What describes the interface in use: the partition, if one was chosen, else the port.
pub(super) fn interface<'a>(picks: &Picks<'a>, nic: &NicUse) -> Option<&'a Nic> {
    picks.machine.nic(&nic.offer.device).or(picks.nic(nic))
}
