//! The `ofi` transport: libfabric's reliable datagram endpoints, over EFA, Slingshot, Omni-Path,
//! verbs or TCP.
//!
//! libfabric is loaded at run time, and only when this transport can win or is asked for.

mod predict;

use mca_core::link::{Link, LinkError};
use mca_core::machine::Machine;
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Component, Description, ListRule, ListSubject, Offers, Opening, Provider, TransportFramework,
};

const PROVIDER_INCLUDE: &str = "transport_ofi_provider_include";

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

    fn open(&self, _opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Err(LinkError::new("this build of ofi cannot open links"))
    }
}
