//! This host's ports, each as a job would use it if it had no other.

use std::collections::BTreeMap;

use mca_core::job::route;
use mca_core::machine::{Fabric, Nic, PortState};
use mca_core::select::Peers;
use mca_runtime::{Card, Context, Reason, Rejection, Sources};

use super::cluster::{Cluster, End, Host, Port, State};
use crate::failure::Failure;

/// What makes an endpoint use its one path, and nothing that would hide a fault on it.
pub(super) fn one_path(sources: Sources) -> Sources {
    sources
        .set("transport_watch", false)
        // Using a slower port is the point here, and would be an error.
        .set("mca_strict", false)
}

pub(super) struct Ports {
    pub(super) host: Host,
    /// One for each of the host's ports.
    pub(super) contexts: Vec<Context>,
}

impl Ports {
    /// The error is that of a wrong setting.
    pub(super) fn find(context: &Context) -> Result<Self, String> {
        let machine = context.machine();
        let mut host = Host {
            name: machine.name.clone(),
            id: machine.host_id.clone(),
            ..Host::default()
        };
        let mut contexts = Vec::new();
        for name in context.ports() {
            let listed = machine.nics.iter().find(|nic| nic.name == name);
            let nic = listed.cloned().unwrap_or_else(|| Nic::interface(&name));
            let confined = context.confined_to(&name);
            if let Some(port) = describe(&nic, &confined).filter(|_| !nic.is_management) {
                host.ports.push(port);
                contexts.push(confined);
            }
        }
        if !host.ports.iter().any(Port::is_usable) {
            host.trouble = Some(match context.choose_for(Peers::OtherHosts) {
                Err(error) if error.is_usage() => return Err(format!("on {}, {error}", host.name)),
                Err(error) => error.to_string(),
                Ok(choice) => format!(
                    "the parameters leave only {}, which leads to no other host",
                    choice.nic().name
                ),
            });
        }
        Ok(Self { host, contexts })
    }
}

/// `None` for loopback.
fn describe(nic: &Nic, context: &Context) -> Option<Port> {
    let mut addresses = nic.addresses.clone();
    addresses.retain(|at| at.is_routable());
    let mut port = Port {
        name: nic.name.clone(),
        device: nic.name.clone(),
        addresses,
        rate: nic.bandwidth,
        mtu: nic.mtu,
        is_inner: nic.is_bridge && nic.is_virtual && !nic.routes.iter().any(|it| it.by_gateway),
        state: State::LeftOut,
    };
    let fabric = match context.choose_for(Peers::OtherHosts) {
        Ok(choice) => {
            let used = choice.nic();
            (port.name, port.rate) = (used.name.clone(), used.bandwidth);
            port.addresses.retain(|&at| Some(at) != used.offer.address);
            port.addresses.splice(..0, used.offer.address);
            port.state = State::Usable(context.introduction().to_bytes());
            used.fabric
        }
        Err(error) => {
            port.state = why_unused(nic, error.rejected());
            nic.fabric
        }
    };
    (fabric != Fabric::Loopback).then_some(port)
}

fn why_unused(nic: &Nic, rejected: &[Rejection]) -> State {
    let is_own = |lost: &&Rejection| {
        lost.nic.as_ref() == Some(&nic.name) || lost.nic.is_some() && lost.nic == nic.interface
    };
    let find = |reasons: &[Reason]| {
        let mut own = rejected.iter().filter(is_own);
        own.find(|lost| reasons.contains(&lost.reason))
    };
    if let Some(fault) = find(&[Reason::Down, Reason::CannotOpen]) {
        return State::Unusable(fault.detail.clone());
    }
    if find(&[Reason::Excluded, Reason::Requirement]).is_some() {
        return State::LeftOut;
    }
    State::Unusable(String::from(match nic.state {
        PortState::Down => "the port is down; check its cable, switch port and `ip link`",
        _ if nic.rdma.is_some() => "no transport can use the port; `mca-info devices` says why",
        _ => "the port has no address that a job can use; check `ip address`",
    }))
}

/// Says whether a job would pair two ports, if they were all that their hosts had.
pub(super) fn routes(cluster: &Cluster) -> Result<impl Fn(End, End) -> bool + use<>, Failure> {
    let mut cards = BTreeMap::new();
    for end in cluster.ends() {
        if let State::Usable(bytes) = &cluster[end].state {
            let card = Card::from_bytes(bytes);
            let host = cluster.host_name(end);
            cards.insert(
                end,
                card.map_err(|error| Failure::usage(format!("from {host}, {error}")))?,
            );
        }
    }
    Ok(move |a, b| {
        let pair = cards.get(&a).zip(cards.get(&b));
        pair.is_some_and(|(a, b)| route(a, b, None).is_ok())
    })
}
