//! The host's side: a plugin's table as a [`Provider`].

#![allow(unsafe_code)]

mod gpu;
mod library;
mod link;
mod memory;
mod query;
mod reply;

use std::path::Path;
use std::sync::Arc;

use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{Component, Description, ListRule, Offers, Opening, Provider, Reason};

use crate::loadable::Loadable;
use crate::table::{self, Arena, VERSION};
use reply::Answer;

/// A transport in a library that stays loaded.
pub(crate) struct Loaded {
    description: Description,
    lists: Vec<ListRule>,
    predict: table::Ask,
    offer: table::Ask,
    open: table::Open,
    asked_for: Option<unsafe extern "C" fn(*const table::Query) -> bool>,
}

impl Loaded {
    /// Loads the transport `name` from a file that is trusted.
    pub(crate) fn open(path: &Path, name: &str) -> Result<Self, String> {
        // SAFETY: the table begins with a header, and zeroes are valid for all of it.
        let table: table::Transport = unsafe { library::table(path, "transport", name, VERSION) }?;
        let (Some(describe), Some(predict), Some(open)) =
            (table.describe, table.predict, table.open)
        else {
            return Err("its table lacks one of describe, predict and open".to_owned());
        };
        // SAFETY: the table has passed its checks.
        let (description, lists) = unsafe { description(describe, name) }?;
        Ok(Self {
            description,
            lists,
            predict,
            offer: table.offer.unwrap_or(predict),
            open,
            asked_for: table.asked_for,
        })
    }

    fn ask(&self, call: table::Ask, machine: &Machine, params: &Params) -> Offers {
        let mut arena = Arena::default();
        let query = query::new(&self.description.name, machine, params, &mut arena);
        // SAFETY: the arena and the reply outlive the call.
        match Answer::to(|reply| unsafe { call(&query, reply) }) {
            Ok(answer) => answer.offers,
            Err(why) => Offers::none(Reason::Library, why),
        }
    }
}

/// Loads the component `name` of a runtime's own framework from a file that is trusted.
pub(crate) fn component<F: Loadable>(path: &Path, name: &str) -> Result<Arc<F::Component>, String> {
    // SAFETY: the table begins with a header, and `Loadable` promises that zeroes are valid for the rest.
    let table: table::Component<F::Table> =
        unsafe { library::table(path, F::NAME, name, F::VERSION) }?;
    let describe = table.describe.ok_or("its table lacks describe")?;
    // SAFETY: the table has passed its checks.
    let (description, _) = unsafe { description(describe, name) }?;
    F::adopt(description, table.own)
}

/// `describe` must keep the header's rules.
unsafe fn description(
    describe: table::Describe,
    name: &str,
) -> Result<(Description, Vec<ListRule>), String> {
    // SAFETY: both arguments outlive the call.
    let answer = Answer::to(|reply| unsafe { describe(&query::HOST, reply) });
    answer?.description(name)
}

impl Component for Loaded {
    fn describe(&self) -> Description {
        self.description.clone()
    }
}

impl Provider for Loaded {
    fn predict(&self, machine: &Machine, params: &Params) -> Offers {
        self.ask(self.predict, machine, params)
    }

    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        self.ask(self.offer, machine, params)
    }

    fn lists(&self) -> Vec<ListRule> {
        self.lists.clone()
    }

    fn asked_for(&self, params: &Params) -> bool {
        self.asked_for.is_some_and(|asked_for| {
            let mut arena = Arena::default();
            let query = query::new(
                &self.description.name,
                &Machine::default(),
                params,
                &mut arena,
            );
            // SAFETY: the arena outlives the call.
            unsafe { asked_for(&query) }
        })
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let mut arena = Arena::default();
        let query = query::new(
            &self.description.name,
            opening.machine,
            opening.params,
            &mut arena,
        );
        let offer = table::Offer::new(opening.offer, &mut arena);
        let identity = table::Identity::new(opening.identity);
        // SAFETY: every argument outlives the call.
        let answer = Answer::to(|reply| unsafe { (self.open)(&query, &offer, &identity, reply) });
        match answer.map_err(LinkError::new)?.link {
            Some(link) => Ok(link),
            None => Err(LinkError::new(
                "the plugin replied with neither a link nor a failure",
            )),
        }
    }
}
