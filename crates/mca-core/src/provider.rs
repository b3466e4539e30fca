//! The `transport` framework. Providers report, and the core decides.

mod params;

use std::collections::BTreeMap;

use mca_param::{Param, Params};

use crate::framework::{Component, Framework, Selection};
use crate::gpu::Bans;
use crate::link::{Identity, Link, LinkError};
use crate::machine::Machine;
use crate::offer::{Offer, Offers};

/// The `transport` framework.
#[derive(Debug)]
pub enum TransportFramework {}

impl Framework for TransportFramework {
    const NAME: &'static str = "transport";
    const SELECTION: Selection = Selection::Multiple;
    type Component = dyn Provider;

    fn params() -> Vec<Param> {
        params::declared()
    }
}

/// A transport plugin.
///
/// It lists every port it could drive, down or excluded ones too. The core applies port state,
/// lists, address families and locality, and records the reasons.
pub trait Provider: Component {
    /// What it would offer, told from `machine` alone, with no I/O.
    ///
    /// `machine` may be another host's. The core calls [`Self::offer`] only if one of these can win.
    fn predict(&self, machine: &Machine, params: &Params) -> Offers;

    /// What it does offer on this host. This is the place to load a library.
    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        self.predict(machine, params)
    }

    /// Its own include and exclude parameters, which the core applies.
    fn lists(&self) -> Vec<ListRule> {
        Vec::new()
    }

    /// Whether the user's settings ask for it, short of naming it in the `transport` list.
    ///
    /// It then comes before every other way to reach other hosts, and selection fails if it has nothing usable.
    fn asked_for(&self, _params: &Params) -> bool {
        false
    }

    /// What its parameters forbid of GPU memory. That holds on every transport, even where it is not used.
    fn gpu_bans(&self, _params: &Params) -> Bans {
        Bans::default()
    }

    /// For `mca-info env` and `exec`: what it knows of `library` in a program that loads that by itself.
    ///
    /// `library` is named as its makers write it, such as `UCX`. `own` gives a variable that the user has set for it.
    fn export(
        &self,
        _library: &str,
        _machine: &Machine,
        _params: &Params,
        _own: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Export> {
        None
    }

    /// Opens one of its offers.
    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError>;
}

/// What [`Provider::export`] says of a library.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Export {
    /// What the library could use, where the provider's parameters or the user's variables narrow that.
    pub offers: Option<Offers>,
    /// The library's settings that the provider's parameters come to. `None` leaves one to the library.
    pub settings: BTreeMap<String, Option<String>>,
}

/// A pair of list parameters, `transport_<component>_<stem>_include` and `_exclude`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListRule {
    /// The middle of their names, such as `if`.
    pub stem: String,
    /// What their terms name.
    pub subject: ListSubject,
}

impl ListRule {
    /// The pair with this stem.
    pub fn new(stem: &str, subject: ListSubject) -> Self {
        Self {
            stem: stem.to_owned(),
            subject,
        }
    }
}

/// What the terms of a list name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListSubject {
    /// A port, by any of its names or by subnet.
    Port,
    /// An [`Offer::driver`], or one of its `;` layers.
    Driver,
}

/// What [`Provider::open`] is given.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Opening<'a> {
    /// The offer to open.
    pub offer: &'a Offer,
    /// This host.
    pub machine: &'a Machine,
    /// The parameters in force.
    pub params: &'a Params,
    /// The endpoint that the link will serve.
    pub identity: Identity,
    /// How many processes its job has, if that is known.
    pub job_size: Option<usize>,
}

impl<'a> Opening<'a> {
    /// A request to open `offer`.
    pub fn new(
        offer: &'a Offer,
        machine: &'a Machine,
        params: &'a Params,
        identity: Identity,
    ) -> Self {
        Self {
            offer,
            machine,
            params,
            identity,
            job_size: None,
        }
    }

    /// Whether the user has asked for [`card_atomics`](crate::link::Abilities::card_atomics).
    pub fn wants_card_atomics(&self) -> bool {
        self.params.text("transport_atomics") == Some("card")
    }
}
