//! The plugin's side: a [`Provider`] as a table. This code runs inside the plugin's own library.

#![allow(unsafe_code)]

mod gpu;
mod link;
mod log;

use std::any::Any;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use mca_core::machine::Machine;
use mca_core::param::Replay;
use mca_core::param::{Params, Source};
use mca_core::{Description, ListRule, Offers, Opening, Provider};

use crate::loadable::Loadable;
use crate::table::{
    self, Arena, Growing, LAYERS, REASONS, Reply, SUBJECTS, c_string, decode, encode, nodes, string,
};

/// What [`export!`](crate::export) implements for any component.
pub trait Described {
    /// The component's name and a NUL.
    const NAME: &'static str;

    /// What it says of itself.
    fn description() -> (Description, Vec<ListRule>);
}

/// The table of a component in a runtime's own framework.
#[repr(transparent)]
pub struct OwnTable<F: Loadable>(table::Component<F::Table>);

// SAFETY: the header's pointers are to constant text, and the rest is `Sync`.
unsafe impl<F: Loadable> Sync for OwnTable<F> {}

impl<F: Loadable> OwnTable<F> {
    /// The table of `D`. `framework` ends with a NUL.
    pub const fn of<D: Described>(framework: &'static str, own: F::Table) -> Self {
        Self(table::Component {
            header: table::Header {
                magic: table::MAGIC,
                version: F::VERSION,
                size: size_of::<Self>() as u32,
                framework: framework.as_ptr().cast(),
                name: D::NAME.as_ptr().cast(),
            },
            describe: Some(describe::<D>),
            own,
        })
    }
}

/// What [`export!`](crate::export) implements for a transport.
pub trait Exported: Described {
    /// The one instance of the provider.
    fn provider() -> &'static dyn Provider;
}

/// An `mca_transport`.
#[repr(transparent)]
pub struct Table(table::Transport);

// SAFETY: its pointers are to constant text.
unsafe impl Sync for Table {}

impl Table {
    /// The table of `E`.
    pub const fn of<E: Exported>() -> Self {
        Self(table::Transport {
            header: table::Header {
                magic: table::MAGIC,
                version: table::VERSION,
                size: size_of::<Self>() as u32,
                framework: c"transport".as_ptr(),
                name: E::NAME.as_ptr().cast(),
            },
            describe: Some(describe::<E>),
            predict: Some(predict::<E>),
            open: Some(open::<E>),
            offer: Some(offer::<E>),
            asked_for: Some(asked_for::<E>),
        })
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    format!("the plugin panicked: {}", text.unwrap_or("no message"))
}

/// `reply` must be the one that the host passed to the call in progress.
unsafe fn fail(reply: *mut Reply, why: &str) {
    // SAFETY: as the caller promises.
    unsafe { ((*reply).fail)(reply, c_string(why).as_ptr()) }
}

/// Runs `call`, and tells `reply` of its error or panic.
unsafe fn answering(reply: *mut Reply, call: impl FnOnce() -> Result<(), String>) {
    if let Err(why) =
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(panic_text(&*panic)))
    {
        // SAFETY: the caller passes the host's reply.
        unsafe { fail(reply, &why) }
    }
}

unsafe extern "C" fn describe<E: Described>(host: *const table::Host, reply: *mut Reply) {
    // SAFETY: the host's table is valid for ever and its reply for this call. The arena outlives each callback.
    unsafe {
        answering(reply, || {
            log::forward_to(*host);
            let ((description, lists), mut arena) = (E::description(), Arena::default());
            let exported = E::NAME.trim_end_matches('\0');
            if description.name != exported {
                return Err(format!(
                    "it is exported as {exported} but describes itself as {}",
                    description.name
                ));
            }
            let (version, summary) = (
                arena.text(&description.version),
                arena.text(&description.summary),
            );
            ((*reply).component)(reply, version, description.priority, summary);
            for param in &description.params {
                ((*reply).param)(reply, &table::Param::new(param, &mut arena));
            }
            for rule in lists {
                ((*reply).list)(
                    reply,
                    arena.text(&rule.stem),
                    encode(&SUBJECTS, rule.subject),
                );
            }
            let open_mpi = description
                .open_mpi_names
                .iter()
                .map(|(list, name)| format!("{list}/{name}"))
                .collect();
            for (kind, names) in [
                (table::ALIAS_PRIORITY, description.priority_synonyms),
                (table::ALIAS_VERBOSE, description.verbose_synonyms),
                (table::ALIAS_OPEN_MPI, open_mpi),
                (table::ALIAS_COMPONENT, description.aliases),
            ] {
                for name in names {
                    ((*reply).alias)(reply, kind, arena.text(name));
                }
            }
            Ok(())
        });
    }
}

unsafe extern "C" fn predict<E: Exported>(query: *const table::Query, reply: *mut Reply) {
    // SAFETY: these are the host's arguments.
    unsafe {
        list_offers(query, reply, &|machine, params| {
            E::provider().predict(machine, params)
        })
    }
}

unsafe extern "C" fn offer<E: Exported>(query: *const table::Query, reply: *mut Reply) {
    // SAFETY: these are the host's arguments.
    unsafe {
        list_offers(query, reply, &|machine, params| {
            E::provider().offer(machine, params)
        })
    }
}

unsafe extern "C" fn asked_for<E: Exported>(query: *const table::Query) -> bool {
    // SAFETY: this is the host's argument.
    let ask = || unsafe { read(query) }.is_ok_and(|(_, params)| E::provider().asked_for(&params));
    catch_unwind(ask).unwrap_or(false)
}

unsafe extern "C" fn open<E: Exported>(
    query: *const table::Query,
    offer: *const table::Offer,
    identity: *const table::Identity,
    reply: *mut Reply,
) {
    // SAFETY: these are the host's arguments.
    unsafe {
        answering(reply, || {
            let (machine, params) = read(query)?;
            // The table does not carry the rank.
            (params.speaker())
                .get_or_init(|| format!("process {} on {}", std::process::id(), machine.name));
            let offer = table::Offer::read(offer).ok_or("there is no offer to open")?;
            let offer = offer.to_rust().map_err(|error| error.to_string())?;
            let identity = (*identity).to_rust();
            let opened = E::provider().open(&Opening::new(&offer, &machine, &params, identity));
            link::hand_over(opened.map_err(|error| error.to_string())?, reply);
            Ok(())
        });
    }
}

unsafe fn list_offers(
    query: *const table::Query,
    reply: *mut Reply,
    ask: &dyn Fn(&Machine, &Params) -> Offers,
) {
    // SAFETY: the caller passes the host's arguments, and the arena outlives each callback.
    unsafe {
        answering(reply, || {
            let (machine, params) = read(query)?;
            let (offers, mut arena) = (ask(&machine, &params), Arena::default());
            for offer in &offers.offers {
                ((*reply).offer)(reply, &table::Offer::new(offer, &mut arena));
            }
            for refusal in &offers.refusals {
                let (device, detail) = (
                    arena.optional(refusal.device.as_ref()),
                    arena.text(&refusal.detail),
                );
                ((*reply).refuse)(reply, device, encode(&REASONS, refusal.reason), detail);
            }
            for warning in &offers.warnings {
                ((*reply).warn)(reply, arena.text(warning));
            }
            ((*reply).library)(reply, arena.optional(offers.library));
            Ok(())
        });
    }
}

/// This library's own copies of the host's machine and parameters.
unsafe fn read(query: *const table::Query) -> Result<(Machine, Params), String> {
    // SAFETY: the caller passes the host's query, whose lists and text are well formed.
    unsafe {
        let query = table::Query::read(query).ok_or("there is no query")?;
        let mut machine: Machine =
            serde_json::from_str(&string(query.machine_json)).map_err(|error| {
                format!("the plugin cannot read the host's machine ({error}); rebuild the plugin")
            })?;
        for (nic, listed) in machine
            .nics
            .iter_mut()
            .zip(nodes(query.nics, |nic| nic.next))
        {
            let name = table::optional(listed.fabric_name);
            nic.fabric = table::decode_fabric(listed.fabric, name, listed.fabric_rdma)?;
        }
        let mut replay = Replay::default();
        for value in nodes(query.values, |value| value.next) {
            let Some(param) = table::Param::read(value.param) else {
                continue;
            };
            let settings = nodes(value.settings, |setting| setting.next).map(|setting| {
                let path =
                    (!setting.path.is_null()).then(|| CStr::from_ptr(setting.path).to_bytes());
                let path = path.map(|path| Path::new(OsStr::from_bytes(path)));
                let line = Some(setting.line as usize).filter(|&line| line != 0);
                let source = Source::from_parts(
                    decode(&LAYERS, setting.layer),
                    setting.place,
                    path,
                    line,
                    setting.open_mpi,
                    &string(setting.source),
                );
                (string(setting.name), string(setting.text), source)
            });
            let component = table::optional(value.component);
            replay.add(
                &string(value.name),
                string(value.framework),
                component,
                param.to_rust(),
                settings,
            );
        }
        Ok((machine, replay.finish()))
    }
}
