//! Applies the include and exclude lists to ports and drivers.

use std::net::IpAddr;

use mca_param::{Layer, Params};

use super::candidate::Candidate;
use crate::list::{Filter, Subject};
use crate::machine::{Cidr, Machine, Nic};
use crate::{Family, ListError, ListSubject, Review};

/// One pair of include and exclude parameters.
#[derive(Debug, Clone)]
pub(super) struct List {
    stem: String,
    pub(super) subject: ListSubject,
    filter: Filter,
}

fn is_subnet(term: &str) -> bool {
    term.parse::<Cidr>().is_ok() || term.parse::<IpAddr>().is_ok()
}

impl List {
    pub(super) fn read(
        params: &Params,
        stem: String,
        subject: ListSubject,
    ) -> Result<Self, ListError> {
        let filter = Filter::from_pair(params, &stem)?;
        Ok(Self {
            stem,
            subject,
            filter,
        })
    }

    /// This pair without the runtime's defaults that would defeat a user's list, in it or in another of `all`.
    pub(super) fn yielding(&self, all: &[&Self], subjects: &[Subject]) -> Self {
        // Every pair on ports judges the same ports, while drivers have only their own.
        let ports = all
            .iter()
            .filter(|other| other.subject == ListSubject::Port);
        let rivals = match self.subject {
            ListSubject::Port => ports.map(|other| &other.filter).collect(),
            ListSubject::Driver => vec![&self.filter],
        };
        Self {
            stem: self.stem.clone(),
            subject: self.subject,
            filter: self.filter.yielding(&rivals, subjects),
        }
    }

    pub(super) fn without_include(&self) -> Self {
        Self {
            filter: self.filter.without_include(),
            ..self.clone()
        }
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
        candidate: &Candidate,
    ) -> Result<bool, String> {
        let verdict = self.filter.judge(&subject(candidate, self.subject));
        if verdict.is_allowed() {
            // Naming an interface asks for its link-local address only if no other will do.
            let will_do =
                |at: &Cidr| !at.is_link_local() && family.is_none_or(|only| only == at.family());
            let has_wider = || {
                candidate
                    .nic
                    .is_some_and(|nic| nic.addresses.iter().any(will_do))
            };
            let means_this = |term| is_subnet(term) || !candidate.is_link_local() || !has_wider();
            return Ok(self.subject == ListSubject::Port && verdict.term().is_some_and(means_this));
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

fn names(nic: &Nic) -> impl Iterator<Item = &str> {
    let device = nic.rdma.as_ref().map(|port| &*port.device);
    [Some(&*nic.name), device, nic.interface.as_deref()]
        .into_iter()
        .flatten()
}

pub(super) fn port_subject(nic: &Nic) -> Subject {
    Subject::new(names(nic)).addresses(nic.addresses.iter().map(|at| at.address()))
}

pub(super) fn subject(candidate: &Candidate, kind: ListSubject) -> Subject {
    let offer = candidate.offer;
    if kind == ListSubject::Driver {
        return Subject::new([&offer.driver]);
    }
    let subject = Subject::new(
        candidate
            .nic
            .into_iter()
            .flat_map(names)
            .chain([&*offer.device]),
    );
    // A port reached without IP still answers to its interface's subnets.
    let of_port = candidate.nic.map_or(&[][..], |nic| &nic.addresses);
    let addresses = offer.address.as_ref().map_or(of_port, std::slice::from_ref);
    subject.addresses(addresses.iter().map(|at| at.address()))
}
