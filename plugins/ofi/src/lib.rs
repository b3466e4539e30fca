//! The `ofi` transport: libfabric's reliable datagram endpoints, over EFA, Slingshot, Omni-Path,
//! verbs or TCP.
//!
//! libfabric is loaded at run time, and only when this transport can win or is asked for.

mod endpoint;
mod export;
mod facts;
mod gpu;
mod link;
mod predict;
mod probe;
mod sys;

use mca_core::link::{Link, LinkError};
use mca_core::machine::{Machine, Nic, PortState};
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Component, Description, Export, ListRule, ListSubject, Log, Offer, Offers, Opening, Provider,
    TransportFramework,
};
use mca_sys::{Claims, note_shortage};

use endpoint::Endpoint;
use facts::Facts;
use link::{OfiLink, Settings, Spare};
use probe::PROVIDER_INCLUDE;
use sys::{LIBRARY, Library};

const PROVIDER_EXCLUDE: &str = "transport_ofi_provider_exclude";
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
        let cache = "Let the verbs provider cache the registrations of receive buffers, which C and Python make anew each time";
        let least = "Shorter messages go in frames, which costs less than registering them";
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
            .param(Param::new("min_registration", Kind::size(0..=1 << 40), "64k", least).level(5))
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
    let facts = Facts::of(&offer.driver);
    let claim = (!facts.over_sockets)
        .then(|| DEVICE_USERS.claim())
        .transpose();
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
    let for_gpus = gpu::wanted(&offer.driver, opening.machine, &library).and_then(|()| {
        endpoint(&library, opening, true).map_err(|error| format!("{error}; {}", gpu::REMEDY))
    });
    let (mut spare, no_gpu) = match for_gpus {
        Ok(spare) => (spare, None),
        Err(why) => (endpoint(&library, opening, false)?, Some(why)),
    };
    spare.endpoint.claim = claim;
    if let Some(size) = opening
        .job_size
        .filter(|&size| facts.counts_on_universe && size > universe())
    {
        mca_core::log!(
            log,
            WARN,
            "{} can overrun its queue in a job of {size}: set FI_UNIVERSE_SIZE={size}, and \
             FI_OFI_RXM_USE_SRX=1 to save memory",
            offer.driver
        );
    }
    let is_rival = |nic: &&Nic| {
        nic.fabric == offer.fabric && nic.rdma.is_some() && nic.state != PortState::Down
    };
    if !facts.binds_device
        && probe::opx_card().is_none()
        && opening.machine.nics.iter().filter(is_rival).count() > 1
    {
        mca_core::log!(
            log,
            WARN,
            "{} picks its own NIC, which may not be {}: set {} to a unit's number, or start each rank with \
             `mca-info exec --for ofi`",
            offer.driver,
            offer.device,
            probe::OPX_SELECT
        );
    }
    let settings = Settings {
        caches: params.get(REGISTRATION_CACHE)?,
        min_registration: params.get("transport_ofi_min_registration")?,
        no_gpu,
        log,
    };
    OfiLink::new(spare, opening.identity, &offer.driver, settings)
}

/// An endpoint for the offer: one that an earlier link has left, or a new one.
fn endpoint(library: &Library, opening: &Opening<'_>, for_gpus: bool) -> Result<Spare, LinkError> {
    let Offer { device, driver, .. } = opening.offer;
    let for_atomics = Facts::of(driver).card_atomics && opening.wants_card_atomics();
    let entries = library
        .entries(Some(driver), for_gpus, for_atomics)
        .map_err(LinkError::new)?;
    let entry = entries
        .iter()
        .find(|entry| probe::serves(entry, opening.offer, opening.machine));
    let entry = entry.ok_or_else(|| {
        LinkError::new(match for_gpus {
            true => format!("libfabric offers no GPU memory on {device} under {driver}"),
            false => format!("libfabric no longer lists {device} under {driver}"),
        })
    })?;
    match Spare::take(&endpoint::port(library, &entry)) {
        Some(spare) => Ok(spare),
        None => Endpoint::open(library.clone(), &entry).map(Spare::new),
    }
}

/// How many peers libfabric sizes its queues for.
fn universe() -> usize {
    let given = std::env::var("FI_UNIVERSE_SIZE").ok();
    given.and_then(|size| size.parse().ok()).unwrap_or(1024)
}

fn log(params: &Params) -> Log {
    Log::component(params, "transport", "ofi")
}
