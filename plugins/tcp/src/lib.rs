//! The `tcp` transport: one lazily made socket per peer, on the chosen address only.

mod acceptor;
mod channel;
mod failure;
mod handshake;
mod inbox;
mod link;
mod outbox;
mod poller;
mod settings;
mod sockets;
mod sys;
mod wire;

use mca_core::link::{Link, LinkError};
use mca_core::machine::{Fabric, Machine};
use mca_core::param::Params;
use mca_core::{
    Component, Description, ListRule, ListSubject, Log, Offer, Offers, Opening, Provider, Reason,
    Refusal, TransportFramework, log,
};

/// The `tcp` component of the `transport` framework.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tcp;

mca_core::register!(TransportFramework, Tcp);

impl Component for Tcp {
    fn describe(&self) -> Description {
        let summary = "TCP sockets over any IP interface";
        let description = Description::new("tcp", env!("CARGO_PKG_VERSION"), 30, summary)
            .open_mpi_name("btl", "tcp");
        settings::declare().fold(description, Description::param)
    }
}

impl Provider for Tcp {
    fn predict(&self, machine: &Machine, _params: &Params) -> Offers {
        let mut all = Offers::default();
        for nic in &machine.nics {
            let Some(interface) = nic.interface.as_deref() else {
                let detail = "it has no IP interface";
                let refusal = Refusal::new(Some(&nic.name), Reason::NoAddress, detail);
                all.refusals.push(refusal);
                continue;
            };
            let fabric = match nic.fabric {
                Fabric::Loopback => Fabric::Loopback,
                _ => Fabric::Ethernet,
            };
            let mut offer = Offer::new(nic, interface, fabric);
            offer.binds_device = true;
            offer.predicted = true;
            if !machine.addresses_known {
                all.offers.push(offer);
            } else if nic.addresses.is_empty() {
                let detail = "it has no IP address";
                let refusal = Refusal::new(Some(interface), Reason::NoAddress, detail);
                all.refusals.push(refusal);
            } else {
                all.offers.extend(nic.addresses.iter().map(|&address| {
                    let mut offer = offer.clone();
                    offer.address = Some(address);
                    // The routes pick the uplink for an address that is on no wire.
                    offer.binds_device = machine.uplinks(nic, address).is_empty();
                    offer
                }));
            }
        }
        if machine.nics.is_empty() {
            return Offers::none(Reason::NoDevice, "the host has no network interface");
        }
        all
    }

    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        let mut all = self.predict(machine, params);
        let binds_device = sockets::may_bind_devices();
        let log = Log::component(params, "transport", "tcp");
        for offer in &mut all.offers {
            offer.binds_device &= binds_device;
            offer.predicted = false;
            if let Some(address) = offer.address {
                log!(log, INFO, "offers {address} on {}", offer.device);
            }
        }
        all
    }

    fn lists(&self) -> Vec<ListRule> {
        vec![ListRule::new("if", ListSubject::Port)]
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Ok(Box::new(link::TcpLink::open(opening)?))
    }
}
