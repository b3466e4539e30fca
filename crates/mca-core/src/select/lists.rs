//! Applies the include and exclude lists to ports and drivers.

use std::borrow::Borrow;
use std::net::IpAddr;

use mca_param::{Layer, Params};

use crate::list::{Filter, Subject};
use crate::machine::{Cidr, Fabric, Machine, Nic};
use crate::{Family, ListError, ListSubject, Offer, Review};

/// One pair of include and exclude parameters.
#[derive(Debug, Clone)]
pub(super) struct List {
    stem: String,
    pub(super) scope: Scope,
    pub(super) filter: Filter,
}

/// What a list judges.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Scope {
    Ports,
    RdmaPorts,
    /// The ports of every transport that runs over TCP.
    Sockets,
    /// One transport's ports or drivers.
    Own(String, ListSubject),
}

fn is_subnet(term: &str) -> bool {
    term.parse::<Cidr>().is_ok() || term.parse::<IpAddr>().is_ok()
}

impl List {
    pub(super) fn read(params: &Params, stem: &str, scope: Scope) -> Result<Self, ListError> {
        let (filter, stem) = (Filter::from_pair(params, stem)?, stem.to_owned());
        Ok(Self {
            stem,
            scope,
            filter,
        })
    }

    pub(super) fn judges(&self, transport: &str, fabric: Fabric) -> bool {
        match &self.scope {
            Scope::Own(own, _) if own != transport => false,
            Scope::RdmaPorts => fabric.is_rdma(),
            Scope::Sockets => fabric.is_socket(),
            _ => fabric != Fabric::Memory || !self.names_ports(),
        }
    }

    pub(super) fn names_ports(&self) -> bool {
        !matches!(self.scope, Scope::Own(_, ListSubject::Driver))
    }

    /// This pair without the runtime's defaults that would defeat a user's list, in it or in another of `all`.
    pub(super) fn yielding(
        &self,
        all: &[&Self],
        subjects: impl Iterator<Item = impl Borrow<Subject>> + Clone,
    ) -> Self {
        // Every pair on ports judges the same ports, while drivers have only their own.
        let is_rival =
            |other: &&&Self| other.stem == self.stem || other.names_ports() && self.names_ports();
        let rivals: Vec<_> = all
            .iter()
            .filter(is_rival)
            .map(|other| &other.filter)
            .collect();
        Self {
            filter: self.filter.yielding(&rivals, subjects),
            ..self.clone()
        }
    }

    pub(super) fn drop_include(&mut self) {
        self.filter = self.filter.without_include();
    }

    pub(super) fn subject(&self, offer: &Offer, nic: Option<&Nic>) -> Subject {
        match self.names_ports() {
            true => offer_subject(offer, nic),
            false => Subject::new([&offer.driver]),
        }
    }

    /// Whether it keeps `transport` off this port.
    pub(super) fn rules_out(&self, transport: &str, fabric: Fabric, nic: &Nic) -> bool {
        let applies = self.names_ports() && self.judges(transport, fabric);
        applies && !self.filter.judge(&port_subject(nic)).is_allowed()
    }

    /// Whether this machine lacks the addresses to judge the include list by.
    fn is_moot(&self, machine: &Machine) -> bool {
        !machine.addresses_known && self.filter.unmatched(&[]).into_iter().any(is_subnet)
    }

    pub(super) fn review(
        &self,
        machine: &Machine,
        subjects: &[Subject],
    ) -> Result<Review, ListError> {
        if self.is_moot(machine) {
            return Ok(Review::default());
        }
        self.filter.review(subjects)
    }

    /// Whether it asks for the candidate in so many words, or why it rules the candidate out.
    pub(super) fn judge(
        &self,
        machine: &Machine,
        family: Option<Family>,
        offer: &Offer,
        nic: Option<&Nic>,
    ) -> Result<bool, String> {
        let verdict = self.filter.judge(&self.subject(offer, nic));
        if verdict.is_allowed() {
            // Naming an interface asks for its link-local address only if no other will do.
            let will_do =
                |at: &Cidr| !at.is_link_local() && family.is_none_or(|only| only == at.family());
            let is_second_best = offer.address.is_some_and(Cidr::is_link_local)
                && nic.is_some_and(|nic| nic.addresses.iter().any(will_do));
            let means_this = |term| is_subnet(term) || !is_second_best;
            return Ok(self.names_ports() && verdict.term().is_some_and(means_this));
        }
        match (
            verdict.term(),
            verdict.source().map(|source| source.layer()),
        ) {
            (None, _) if self.is_moot(machine) => Ok(false),
            (Some(term), Some(Layer::Default)) => Err(format!(
                "{verdict}; to use it, set {}_include={term}",
                self.stem
            )),
            _ => Err(verdict.to_string()),
        }
    }
}

/// A label names one address, so it is no name of the port's other addresses.
fn names(nic: &Nic, address: Option<Cidr>) -> impl Iterator<Item = &str> {
    let device = nic.rdma.as_ref().map(|port| &*port.device);
    let labels = nic.labels.iter();
    let labels = labels.filter(move |(at, _)| address.is_none_or(|own| own.address() == **at));
    [Some(&*nic.name), device, nic.interface.as_deref()]
        .into_iter()
        .flatten()
        .chain(nic.aliases.iter().map(String::as_str))
        .chain(labels.map(|(_, label)| &**label))
}

pub(super) fn port_subject(nic: &Nic) -> Subject {
    Subject::new(names(nic, None)).addresses(nic.addresses.iter().map(|at| at.address()))
}

/// The port as sockets see it, so that messages give its interface's name.
pub(super) fn interface_subject(nic: &Nic) -> Option<Subject> {
    let names = [nic.interface.as_deref()?]
        .into_iter()
        .chain(names(nic, None));
    Some(Subject::new(names).addresses(nic.addresses.iter().map(|at| at.address())))
}

pub(super) fn offer_subject(offer: &Offer, nic: Option<&Nic>) -> Subject {
    let names = nic.into_iter().flat_map(|nic| names(nic, offer.address));
    let subject = Subject::new(names.chain([&*offer.device]));
    // A port reached without IP still answers to its interface's subnets.
    let of_port = nic.map_or(&[][..], |nic| &nic.addresses);
    let addresses = offer.address.as_ref().map_or(of_port, std::slice::from_ref);
    subject.addresses(addresses.iter().map(|at| at.address()))
}
