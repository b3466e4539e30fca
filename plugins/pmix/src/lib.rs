//! The `pmix` bootstrap, for `mpirun` and `srun --mpi=pmix`. libpmix is loaded at run time.

mod client;

use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mca_core::machine::Launch;
use mca_core::param::{Kind, Param, Params};
use mca_core::{Bootstrap, BootstrapError, BootstrapFramework, Component, Description, Exchange};

use client::Client;

/// The `pmix` component of the `bootstrap` framework.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pmix;

mca_core::register!(BootstrapFramework, Pmix);

impl Component for Pmix {
    fn describe(&self) -> Description {
        let summary = "The PMIx server of mpirun or srun";
        let help = "The PMIx client library: a name for the dynamic loader, or a path";
        Description::new("pmix", env!("CARGO_PKG_VERSION"), 50, summary).param(Param::new(
            "library",
            Kind::Text,
            "libpmix.so.2",
            help,
        ))
    }
}

impl Bootstrap for Pmix {
    fn join(
        &self,
        launch: Option<&Launch>,
        params: &Params,
    ) -> Result<Box<dyn Exchange>, BootstrapError> {
        if std::env::var_os("PMIX_NAMESPACE").is_none() {
            let why = "no PMIx launcher started this process: use mpirun, or srun --mpi=pmix";
            return Err(BootstrapError::Unavailable(why.to_owned()));
        }
        let library = params.text("bootstrap_pmix_library").unwrap_or_default();
        let client = Client::connect(library).map_err(BootstrapError::Failed)?;
        let size = client.job_size().map_err(BootstrapError::Failed)?;
        // As under `srun torchrun`, where the server knows only of the inner launchers.
        if let Some(launch) = launch
            && let Some(theirs) = launch.size.filter(|&theirs| theirs != size)
        {
            return Err(BootstrapError::Unavailable(format!(
                "{} started {theirs} ranks, but the PMIx server's job has {size}",
                launch.launcher
            )));
        }
        Ok(Box::new(Member { client, size }))
    }
}

/// A process has one set of PMIx keys, whose values peers cache. So no two rounds may share a key,
/// even in different contexts.
static ROUNDS: AtomicU64 = AtomicU64::new(0);

struct Member {
    client: Client,
    size: u32,
}

impl Exchange for Member {
    fn rank(&self) -> u32 {
        self.client.rank()
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn all_gather(
        &mut self,
        mine: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        let round = ROUNDS.fetch_add(1, Ordering::Relaxed);
        let key = CString::new(format!("mca.rs.1.{round}")).unwrap_or_default();
        let gather = || {
            // The extra byte is for servers that drop an empty value.
            self.client.publish(&key, &[mine, &[0]].concat())?;
            self.client.fence(timeout)?;
            let fetch = |rank| {
                let mut bytes = self.client.bytes(rank, &key)?;
                bytes.pop();
                Ok(bytes)
            };
            (0..self.size).map(fetch).collect::<Result<_, String>>()
        };
        gather().map_err(BootstrapError::Failed)
    }
}
