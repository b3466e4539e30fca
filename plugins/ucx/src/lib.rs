//! The `ucx` transport: UCP active messages and remote memory, over InfiniBand, RoCE or TCP.
//!
//! UCX is loaded at run time, and only when this transport can win or is asked for.

mod dask;
mod grammar;
mod offers;
mod settings;

use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{Component, Description, Offers, Opening, Provider, Reason, TransportFramework};

pub use dask::{DaskConfig, DaskError, DaskValue};

use settings::Settings;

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

    fn open(&self, _opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Err(LinkError::new("this build of ucx cannot open links"))
    }
}
