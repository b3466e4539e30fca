//! The host's side: a plugin's table as a [`Provider`].

#![allow(unsafe_code)]

mod link;
mod memory;
mod query;
mod reply;

use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{Component, Description, ListRule, Offers, Opening, Provider, Reason};

use crate::table::{self, Arena, MAGIC, VERSION};
use link::LoadedLink;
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
        // SAFETY: the user named the folder, and no one else can write the file. `RTLD_NOW` makes a missing
        // symbol an error here rather than a crash later.
        let library =
            unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                let error = error.to_string();
                format!(
                    "it does not load: {}",
                    error.trim_start_matches(&format!("{}: ", path.display()))
                )
            })?;
        // Never unloaded, even if refused: its constructors may have left threads or callbacks behind.
        let library = std::mem::ManuallyDrop::new(library);
        let symbol = format!("mca_transport_{name}_plugin");
        // SAFETY: only the symbol's address is taken.
        let table = unsafe { library.get::<*const table::Transport>(symbol.as_bytes()) }
            .ok()
            .map(|found| *found);
        let table = table.filter(|table| !table.is_null()).ok_or_else(|| {
            format!("it does not define {symbol}; a plugin's file must be named after it")
        })?;
        // SAFETY: a library that defines this symbol promises at least a magic number there.
        unsafe { Self::describe(checked(table, name)?, name) }
    }

    unsafe fn describe(table: table::Transport, name: &str) -> Result<Self, String> {
        let (Some(describe), Some(predict), Some(open)) =
            (table.describe, table.predict, table.open)
        else {
            return Err("its table lacks one of describe, predict and open".to_owned());
        };
        // SAFETY: the table has passed its checks, and both arguments outlive the call.
        let answer = Answer::to(|reply| unsafe { describe(&query::HOST, reply) }).checked()?;
        let (description, lists) = answer.description(name)?;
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
        match Answer::to(|reply| unsafe { call(&query, reply) }).checked() {
            Ok(answer) => answer.offers,
            Err(why) => Offers::none(Reason::Library, why),
        }
    }
}

/// Reads the magic number, then the version, and only then the rest.
unsafe fn checked(table: *const table::Transport, name: &str) -> Result<table::Transport, String> {
    let header = table.cast::<table::Header>();
    // SAFETY: each read is vouched for by the one before it.
    unsafe {
        if header.cast::<u64>().read_unaligned() != MAGIC {
            return Err("its table does not begin with MCA_MAGIC".to_owned());
        }
        let version = (*header).version;
        if version != VERSION {
            let remedy = if version < VERSION {
                "rebuild the plugin"
            } else {
                "update this program"
            };
            return Err(format!(
                "it is built for plugin ABI version {version}, and this program has {VERSION}; {remedy}"
            ));
        }
        let table = table::read_prefix(table, (*header).size);
        let (framework, own) = (
            table::string(table.header.framework),
            table::string(table.header.name),
        );
        if framework != "transport" || own != name {
            return Err(format!(
                "its table is of {framework:?} component {own:?}, which is not what its file is named"
            ));
        }
        Ok(table)
    }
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
        let identity = table::Identity {
            id: opening.identity.id,
            secret: opening.identity.secret,
        };
        // SAFETY: every argument outlives the call.
        let answer = Answer::to(|reply| unsafe { (self.open)(&query, &offer, &identity, reply) });
        let link: Option<Box<LoadedLink>> = answer.checked().map_err(LinkError::new)?.link;
        Ok(link.ok_or_else(|| {
            LinkError::new("the plugin replied with neither a link nor a failure")
        })?)
    }
}
