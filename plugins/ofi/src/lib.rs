//! The `ofi` transport: libfabric's reliable datagram endpoints, over EFA, Slingshot, Omni-Path,
//! verbs or TCP.
//!
//! libfabric is loaded at run time, and only when this transport can win or is asked for.

mod endpoint;
mod export;
mod link;
mod predict;
mod probe;
mod sys;

use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Component, Description, Export, ListRule, ListSubject, Log, Offers, Opening, Provider,
    TransportFramework,
};
use mca_sys::{Claims, note_shortage};

use endpoint::Endpoint;
use link::{OfiLink, Spare};
use sys::Library;

const PROVIDER_INCLUDE: &str = "transport_ofi_provider_include";
const PROVIDER_EXCLUDE: &str = "transport_ofi_provider_exclude";
const LIBRARY: &str = "transport_ofi_library";
const REGISTRATION_CACHE: &str = "transport_ofi_registration_cache";

/// Over RDMA, one thread and one descriptor watch the memory of the whole process.
static DEVICE_USERS: Claims = Claims::new("libfabric over RDMA");

/// The `ofi` transport.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ofi;

mca_core::register!(TransportFramework, Ofi);

impl Component for Ofi {
    fn describe(&self) -> Description {
        let list = |name: &str, default, help| {
            let synonyms =
                ["opal_common", "mtl", "btl"].map(|prefix| format!("{prefix}_ofi_{name}"));
            let param = Param::new(name, Kind::List, default, help).level(1);
            synonyms
                .iter()
                .fold(param, |param, synonym| param.synonym(synonym))
        };
        let include =
            "libfabric providers to use, by name, layer or glob: `tcp` also matches `tcp;ofi_rxm`";
        let exclude = "libfabric providers not to use";
        let cache =
            "Let the verbs provider keep memory registered after use. Faster for large messages";
        let library = "The name or path of libfabric";
        let summary = "libfabric, over EFA, Slingshot, Omni-Path, verbs or TCP";
        Description::new("ofi", env!("CARGO_PKG_VERSION"), 50, summary)
            .open_mpi_name("mtl", "ofi")
            .open_mpi_name("btl", "ofi")
            .verbose_synonym("opal_common_ofi_verbose")
            .verbose_synonym("mtl_ofi_verbose")
            .verbose_synonym("btl_ofi_verbose")
            .param(list("provider_include", "", include))
            .param(list(
                "provider_exclude",
                "shm,sockets,tcp,udp,rstream,net",
                exclude,
            ))
            .param(Param::new("registration_cache", Kind::Bool, "false", cache).level(4))
            .param(Param::new("library", Kind::Text, "libfabric.so.1", library).level(4))
    }
}

impl Provider for Ofi {
    fn predict(&self, machine: &Machine, params: &Params) -> Offers {
        predict::predict(machine, params.is_set(PROVIDER_INCLUDE))
    }

    fn lists(&self) -> Vec<ListRule> {
        vec![ListRule::new("provider", ListSubject::Driver)]
    }

    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        probe::offer(machine, params, &log(params))
    }

    fn export(
        &self,
        library: &str,
        machine: &Machine,
        params: &Params,
        own: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Export> {
        let lists = [PROVIDER_INCLUDE, PROVIDER_EXCLUDE].map(|name| {
            let given = params.is_set(name).then(|| params.get(name).ok());
            given.flatten().unwrap_or_default()
        });
        (library == "libfabric").then(|| export::libfabric(machine, lists, own("FI_PROVIDER")))
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let link = open(opening).map_err(|error| note_shortage(error.to_string()));
        Ok(Box::new(link.map_err(LinkError::new)?))
    }
}

fn open(opening: &Opening<'_>) -> Result<OfiLink, LinkError> {
    let (offer, params) = (opening.offer, opening.params);
    let over_sockets = predict::uses_sockets(&offer.driver);
    let claim = (!over_sockets).then(|| DEVICE_USERS.claim()).transpose();
    let claim = claim.map_err(LinkError::new)?;
    let library = Library::load(&params.get::<String>(LIBRARY)?).map_err(LinkError::new)?;
    let log = log(params);
    mca_core::log!(
        log,
        INFO,
        "opening {} over {} with {}",
        offer.device,
        offer.driver,
        library.name()
    );
    let entries = library
        .entries(Some(&offer.driver))
        .map_err(LinkError::new)?;
    let entry = entries
        .iter()
        .find(|entry| probe::serves(entry, offer, opening.machine));
    let gone = || {
        LinkError::new(format!(
            "libfabric no longer lists {} under {}",
            offer.device, offer.driver
        ))
    };
    let (entry, caches) = (entry.ok_or_else(gone)?, params.get(REGISTRATION_CACHE)?);
    let never_closes = library.cannot_close(&offer.driver);
    let spare = never_closes.then(|| Spare::take(&endpoint::port(&library, &entry, caches)));
    let spare = match spare.flatten() {
        Some(spare) => spare,
        None => Spare::new(Endpoint::open(library.clone(), &entry, caches, claim)?),
    };
    OfiLink::new(spare, opening.identity, &offer.driver, over_sockets, log)
}

fn log(params: &Params) -> Log {
    Log::component(params, "transport", "ofi")
}
