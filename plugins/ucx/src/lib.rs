//! The `ucx` transport: UCP active messages and remote memory, over InfiniBand, RoCE or TCP.
//!
//! UCX is loaded at run time, and only when this transport can win or is asked for.

mod context;
mod dask;
mod export;
mod grammar;
mod link;
mod offers;
mod probe;
mod settings;
mod sys;
mod tuning;

use mca_core::gpu::Bans;
use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{
    Component, Description, Export, Log, Offers, Opening, Provider, Reason, TransportFramework,
};

use context::Context;
use link::{UcxLink, Wire};
use settings::Settings;
use sys::Library;

/// The `ucx` transport.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ucx;

mca_core::register!(TransportFramework, Ucx);

impl Component for Ucx {
    fn describe(&self) -> Description {
        let summary = "UCX, over InfiniBand, RoCE or TCP";
        let description = Description::new("ucx", env!("CARGO_PKG_VERSION"), 60, summary)
            .open_mpi_name("pml", "ucx")
            .verbose_synonym("opal_common_ucx_verbose")
            .verbose_synonym("pml_ucx_verbose");
        settings::params()
            .into_iter()
            .fold(description, Description::param)
    }
}

impl Provider for Ucx {
    fn predict(&self, machine: &Machine, params: &Params) -> Offers {
        match Settings::read(params) {
            Ok(settings) => offers::predict(machine, &settings),
            Err(problem) => Offers::none(Reason::Misconfigured, problem),
        }
    }

    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        match live_settings(params) {
            Ok(settings) => probe::offer(machine, &settings, &log(params)),
            Err(problem) => Offers::none(Reason::Misconfigured, problem),
        }
    }

    fn gpu_bans(&self, params: &Params) -> Bans {
        dask::gpu_bans(params)
    }

    fn asked_for(&self, params: &Params) -> bool {
        dask::Switches::read(params).is_ok_and(dask::Switches::any_on)
    }

    fn export(
        &self,
        library: &str,
        machine: &Machine,
        params: &Params,
        own: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Export> {
        let export = match library {
            "UCX" => export::ucx(machine, params, own("UCX_TLS")),
            "Dask" => export::dask(machine, params),
            _ => return None,
        };
        Some(export.unwrap_or_else(|problem| {
            let mut export = Export::default();
            export.offers = Some(Offers::none(Reason::Misconfigured, problem));
            export
        }))
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let link = open(opening).map_err(mca_sys::note_shortage);
        Ok(Box::new(link.map_err(LinkError::new)?))
    }
}

fn log(params: &Params) -> Log {
    Log::component(params, "transport", "ucx")
}

/// The parameters together with this process's `UCX_*` variables.
fn live_settings(params: &Params) -> Result<Settings, String> {
    let mut settings = Settings::read(params)?;
    tuning::honour(&mut settings);
    Ok(settings)
}

fn open(opening: &Opening<'_>) -> Result<UcxLink, String> {
    let (offer, log) = (opening.offer, log(opening.params));
    let settings = live_settings(opening.params)?;
    let library = Library::load(&settings.library)?;
    mca_core::log!(
        log,
        INFO,
        "opening {} over {} with {}",
        offer.device,
        offer.driver,
        library.name()
    );
    let caches = settings.memory_hooks && library.sees_unmapping();
    let mut tuning = tuning::basic(caches);
    tuning.extend(tuning::pin(offer, opening.machine, &settings));
    let over_sockets = offer.driver == offers::TCP;
    if over_sockets {
        if library.version < tuning::SURVIVES_OVER_TCP {
            mca_core::log!(
                log,
                WARN,
                "over TCP, {} can abort this process if a peer dies as they connect: use the tcp transport, or UCX 1.22",
                library.name()
            );
        }
        tuning.extend(tuning::for_sockets(library.version, offer.remote_memory));
    }
    let context = Context::new(library, log, &tuning, opening.job_size.unwrap_or(1))?;
    // UCX only warns of a device that it lacks, and goes on with whatever is left.
    if !context
        .resources()
        .iter()
        .any(|(_, device)| *device == offer.device)
    {
        return Err(format!(
            "UCX cannot use {}: see `ucx_info -d`",
            offer.device
        ));
    }
    let wire = match over_sockets {
        true => Wire::Sockets {
            lends: offer.remote_memory,
        },
        false => Wire::Card {
            caches,
            min_registration: settings.min_registration,
        },
    };
    UcxLink::open(context, opening.identity, wire)
}
