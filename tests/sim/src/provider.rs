//! The made-up hosts, and the transports that open links to the simulated network.

use mca_core::link::{Link, LinkError};
use mca_core::machine::{Fabric, Machine, Nic, PortState};
use mca_core::param::Params;
use mca_core::{Component, Description, Offer, Offers, Opening, Provider};
use mca_runtime::{Context, Sources};

use crate::link::SimulatedLink;
use crate::net::Shared;
use crate::plan::{Memory, Plan};

#[derive(Clone)]
struct Simulated {
    net: Shared,
    node: usize,
    plan: Plan,
    /// Whether it stands in for the sockets that a watch uses. Their lane is the last.
    is_watch: bool,
}

impl Component for Simulated {
    fn describe(&self) -> Description {
        let name = if self.is_watch { "tcp" } else { "sim" };
        Description::new(name, "1.0", 10, "A simulated network")
    }
}

impl Provider for Simulated {
    fn predict(&self, machine: &Machine, _: &Params) -> Offers {
        let mut offers = Offers::default();
        for (lane, nic) in machine.nics.iter().enumerate() {
            if self.plan.has_tcp_standby && self.is_watch != (lane == self.plan.lanes.len()) {
                continue;
            }
            let mut offer = Offer::new(nic, &nic.name, Fabric::Ethernet);
            offer.address = nic.addresses.first().copied();
            if self.plan.is_one_host {
                (offer.fabric, offer.address, offer.nic) = (Fabric::Memory, None, String::new());
            }
            offer.remote_memory = self.plan.lanes.iter().any(|it| it.memory != Memory::Absent);
            offers.offers.push(offer);
        }
        offers
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let mut nics = opening.machine.nics.iter();
        let own = nics.position(|nic| nic.name == opening.offer.device);
        let lane = own
            .filter(|_| !self.is_watch)
            .unwrap_or(self.plan.lanes.len());
        Ok(Box::new(SimulatedLink::new(
            self.net.clone(),
            self.node,
            lane,
        )))
    }
}

/// The context of one node. Its addresses are from the range kept for benchmarks, and unused.
pub(crate) fn context(plan: &Plan, net: &Shared, node: usize) -> Context {
    let mut machine = Machine::default();
    let host = if plan.is_one_host {
        0
    } else {
        plan.hosts.get(node).copied().unwrap_or(node)
    };
    machine.name = format!("node{host}");
    (machine.host_id, machine.memory_id) = (machine.name.clone(), machine.name.clone());
    (machine.addresses_known, machine.cpus) = (true, "0".parse().expect("a CPU list"));
    let rates = [100, 100, 60].into_iter().take(plan.lanes.len());
    for (lane, gigabits) in rates.chain(plan.has_tcp_standby.then_some(1)).enumerate() {
        let mut nic = Nic::interface(&format!("sim{lane}"));
        (nic.state, nic.bandwidth) = (PortState::Up, Some(gigabits * 1_000_000_000));
        nic.addresses = vec![
            format!("198.18.{}.{}/19", 32 * lane + host / 250, host % 250 + 1)
                .parse()
                .expect("an address"),
        ];
        machine.nics.push(nic);
    }
    let provider = |is_watch| Simulated {
        net: net.clone(),
        node,
        plan: plan.clone(),
        is_watch,
    };
    let cpus = machine.cpus.clone();
    let builder = (Context::builder()
        .sources(Sources::none())
        .catalog((plan.catalog)()))
    .launch(Default::default())
    .machine(machine)
    .provider(provider(false))
    .provider(provider(true))
    .set(
        "transport",
        if plan.has_tcp_standby {
            "sim,tcp"
        } else {
            "sim"
        },
    )
    .set("transport_spin_time", "0");
    let builder = if plan.is_bound {
        builder.cpus(cpus)
    } else {
        builder
    };
    let builder = (plan.settings.iter()).fold(builder, |it, (name, value)| it.set(name, value));
    builder.build().expect("the plan's parameters are right")
}
