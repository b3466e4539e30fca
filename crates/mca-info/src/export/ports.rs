//! Which RDMA ports a process is held to, and what a library must know to use them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use mca_core::Subject;
use mca_core::machine::{Fabric, Nic, PortState, RdmaPort};
use mca_core::param::Entry;
use mca_core::select::{Choice, NicUse};

use super::own::Own;
use super::picks::Picks;
use super::reach;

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
        let has_gpus = !picks.machine.gpus.is_empty();
        let suits = || !is_masked(picks) && (picks.is_placed || suits_its_gpu(picks, choice));
        let is_known = picks.process.gpu.is_some() || picks.is_single() && (!has_gpus || suits());
        if reach::are_apart(picks, choice.usable()) || has_gpus && !is_known {
            return Self::of_node(choice);
        }
        Self {
            nics: match is_known {
                true => lanes(picks, choice),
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
        let key = agreed(self.nics.iter().map(|used| {
            let nic = interface(picks, used)?;
            let addresses = nic.addresses.iter().map(|own| own.address());
            let subject = Subject::new(&nic.interface).addresses(addresses);
            let is_asked_for = nic.rdma.is_none() || picks.selector.term_for(&subject).is_some();
            nic.partition_key().filter(|_| is_asked_for)
        }));
        Some(key? & DEFAULT_PARTITION).filter(|&key| key != DEFAULT_PARTITION)
    }
}

/// The chosen NIC. The other lanes come too on EFA, where one card is a part of a GPU's bandwidth, or if the user
/// asked for a number of them: a library given two NICs picks between them by rules of its own.
pub(super) fn lanes(picks: &Picks, choice: &Choice) -> Vec<NicUse> {
    let (mut lanes, fabric) = (vec![choice.nic().clone()], choice.nic().fabric);
    let is_set = |count| picks.params.is_set(&format!("transport_max_{count}"));
    if fabric == Fabric::Efa || ["lanes", "rndv_lanes", "rma_lanes"].into_iter().any(is_set) {
        for lane in choice.lanes() {
            if lane.nic.fabric == fabric && !lanes.contains(&lane.nic) {
                lanes.push(lane.nic.clone());
            }
        }
    }
    lanes
}

/// The RDMA ports that a library finds by itself.
pub(super) fn live<'a>(picks: &Picks<'a>) -> impl Iterator<Item = &'a Nic> + use<'a> {
    let is_port = |nic: &&Nic| nic.rdma.is_some() || nic.fabric == Fabric::Slingshot;
    let ports = picks.machine.nics.iter().filter(is_port);
    ports.filter(|nic| nic.state != PortState::Down)
}

/// The ports that a library must be kept off, and the others. That we cannot use one is no reason: it may know a way.
pub(super) fn barred<'a>(picks: &Picks<'a>) -> (Vec<&'a Nic>, Vec<&'a Nic>) {
    // A list that was made from Open MPI's has another name.
    let is_users =
        |list: &Entry| list.is_set() && list.in_force().any(|it| it.name() == list.name());
    let mut offers = picks.offers.values().flat_map(|all| &all.offers);
    let only_sockets = picks.params.entry("transport").is_some_and(is_users)
        && offers.all(|offer| !offer.fabric.is_rdma() && offer.driver.is_empty());
    let is_excluded = |nic| picks.selector.exclusion(picks.machine, nic).is_some();
    live(picks).partition(|nic| only_sockets || nic.is_management || is_excluded(nic))
}

fn agreed<T: Ord>(values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let mut values: BTreeSet<_> = values.collect();
    values.pop_first()?.filter(|_| values.is_empty())
}

fn is_masked(picks: &Picks) -> bool {
    let all = Vec::from_iter((0..picks.machine.gpus.len()).map(|n| n.to_string()));
    let mut masks = GPU_MASKS.into_iter().filter_map(Own::variable);
    masks.any(|mask| mask != all.join(","))
}

/// Whether the chosen NIC is also beside the GPU that programs take by their local rank.
fn suits_its_gpu(picks: &Picks, choice: &Choice) -> bool {
    let mut gpus = Vec::from_iter(picks.machine.gpus.iter().map(|gpu| gpu.location.pci));
    gpus.sort_unstable();
    let mut process = picks.process.clone();
    process.gpu = gpus[process.local_rank as usize % gpus.len()];
    let is_chosen = |nic: &NicUse| nic.port == choice.nic().port;
    let beside = picks.choose(&picks.offers, &process);
    beside.is_ok_and(|beside| beside.nearest().iter().any(is_chosen))
}

pub(super) fn verbs<'a>(picks: &Picks<'a>, nic: &NicUse) -> Option<&'a RdmaPort> {
    picks.nic(nic)?.rdma.as_ref()
}

/// The addresses in a port's GID table, those of its VLANs too.
pub(super) fn gids(picks: &Picks, nic: &NicUse) -> Vec<IpAddr> {
    let gids = verbs(picks, nic).into_iter().flat_map(|port| &port.gids);
    gids.map(|gid| gid.value.to_canonical()).collect()
}

/// What describes the interface in use: the partition, if one was chosen, else the port.
pub(super) fn interface<'a>(picks: &Picks<'a>, nic: &NicUse) -> Option<&'a Nic> {
    picks.machine.nic(&nic.offer.device).or(picks.nic(nic))
}
