//! Collects what a plugin replies.

use mca_core::param::Param;
use mca_core::{Description, ListRule, Offers, Refusal};

use super::link::LoadedLink;
use crate::table::{self, Growing, REASONS, Reply, SUBJECTS, Text, decode, optional, string};

/// Everything that a plugin said in one call.
#[derive(Default)]
pub(super) struct Answer {
    failure: Option<String>,
    component: Option<(String, i32, String)>,
    params: Vec<Param>,
    lists: Vec<ListRule>,
    aliases: Vec<(u32, String)>,
    pub(super) offers: Offers,
    pub(super) link: Option<Box<LoadedLink>>,
    pub(super) bytes: Vec<u8>,
}

#[repr(C)]
struct Collector {
    table: Reply,
    answer: Answer,
}

impl Answer {
    /// What the plugin says while `call` runs, unless it fails.
    pub(super) fn to(call: impl FnOnce(*mut Reply)) -> Result<Self, String> {
        let size = size_of::<Reply>() as u32;
        let table = Reply {
            size,
            fail,
            component,
            param,
            list,
            alias,
            offer,
            refuse,
            library,
            warn,
            link,
            bytes,
        };
        let mut collector = Collector {
            table,
            answer: Self::default(),
        };
        call((&raw mut collector).cast());
        let mut answer = collector.answer;
        answer.failure.take().map_or(Ok(answer), Err)
    }

    pub(super) fn description(self, name: &str) -> Result<(Description, Vec<ListRule>), String> {
        let (version, priority, summary) = self
            .component
            .ok_or("its describe does not reply with a component")?;
        let mut description = Description::new(name, &version, priority, &summary);
        description.params = self.params;
        for (kind, alias) in self.aliases {
            description = match (kind, alias.split_once('/')) {
                (table::ALIAS_PRIORITY, _) => description.priority_synonym(&alias),
                (table::ALIAS_VERBOSE, _) => description.verbose_synonym(&alias),
                (table::ALIAS_COMPONENT, _) => description.alias(&alias),
                (table::ALIAS_OPEN_MPI, Some((list, name))) => {
                    description.open_mpi_name(list, name)
                }
                _ => description,
            };
        }
        for ListRule { stem, .. } in &self.lists {
            for list in [format!("{stem}_include"), format!("{stem}_exclude")] {
                if description.params.iter().all(|param| param.name() != list) {
                    return Err(format!(
                        "it has a list {stem:?} but declares no parameter {list}"
                    ));
                }
            }
        }
        Ok((description, self.lists))
    }
}

/// Defines functions of [`Reply`], each with the answer so far in scope.
macro_rules! callbacks {
    ($answer:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)+) => {$(
        unsafe extern "C" fn $name(reply: *mut Reply, $($argument: $type),*) {
            // SAFETY: `reply` is the front of the `Collector` of a call that is still running, and the other
            // pointers are as the header describes them.
            unsafe {
                let $answer = &mut (*reply.cast::<Collector>()).answer;
                $body
            }
        }
    )+};
}

callbacks! {
    answer;

    fn fail(why: Text) {
        answer.failure = Some(optional(why).unwrap_or_else(|| "the plugin failed and did not say why".to_owned()));
    }

    fn component(version: Text, priority: i32, summary: Text) {
        answer.component = Some((string(version), priority, string(summary)));
    }

    fn param(param: *const table::Param) {
        match table::Param::read(param).filter(|param| !param.name.is_null()) {
            Some(param) => answer.params.push(param.to_rust()),
            None => answer.failure = Some("it declares a parameter with no name or no size".to_owned()),
        }
    }

    fn list(stem: Text, subject: u32) {
        answer.lists.push(ListRule::new(&string(stem), decode(&SUBJECTS, subject)));
    }

    fn alias(kind: u32, name: Text) {
        answer.aliases.push((kind, string(name)));
    }

    fn offer(offer: *const table::Offer) {
        match table::Offer::read(offer).filter(|offer| !offer.device.is_null()).map(|offer| offer.to_rust()) {
            Some(Ok(offer)) => answer.offers.offers.push(offer),
            Some(Err(error)) => answer.failure = Some(format!("the plugin made a faulty offer: {error}")),
            None => answer.failure = Some("the plugin made an offer with no device or no size".to_owned()),
        }
    }

    fn refuse(device: Text, reason: u32, detail: Text) {
        let refusal = Refusal::new(optional(device).as_deref(), decode(&REASONS, reason), string(detail));
        answer.offers.refusals.push(refusal);
    }

    fn library(name: Text) {
        answer.offers.library = optional(name);
    }

    fn warn(warning: Text) {
        answer.offers.warnings.push(string(warning));
    }

    fn link(link: *const table::Link) {
        match LoadedLink::new(link) {
            Ok(link) => answer.link = Some(Box::new(link)),
            Err(fault) => answer.failure = Some(format!("the plugin opened a faulty link: {fault}")),
        }
    }

    fn bytes(start: *const u8, len: usize) {
        answer.bytes.extend_from_slice(table::bytes(start, len));
    }
}
