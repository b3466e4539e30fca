//! The `pmix` bootstrap, for `mpirun` and `srun --mpi=pmix`. libpmix is loaded at run time.

mod client;

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mca_core::machine::Launch;
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Bootstrap, BootstrapError, BootstrapFramework, Component, Description, Exchange, Patience,
    missing_ranks,
};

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
        let member = connect(launch, params)?;
        let size = member.size;
        if let Some(launch) = launch
            && let Some(theirs) = launch.size.filter(|&theirs| theirs != size)
        {
            // Declining could make a job of one of this rank, while the others wait for it.
            return Err(BootstrapError::Failed(format!(
                "{} gives a size of {theirs}, but the PMIx server's job has {size} ranks; set \
                 bootstrap_launcher to pmix if that is the job, or bootstrap to ^pmix if not",
                launch.launcher
            )));
        }
        Ok(Box::new(member))
    }
}

fn connect(launch: Option<&Launch>, params: &Params) -> Result<Member, BootstrapError> {
    if std::env::var_os("PMIX_NAMESPACE").is_none() {
        let why =
            "no PMIx launcher started this process, as Open MPI's mpirun or srun --mpi=pmix would";
        return Err(BootstrapError::Unavailable(why.to_owned()));
    }
    if let Some(launch) = launch.filter(|launch| launch.inherits("PMIX_RANK")) {
        return Err(BootstrapError::Unavailable(format!(
            "the PMIx server is that of a launcher outside {}",
            launch.launcher
        )));
    }
    let library = params.text("bootstrap_pmix_library").unwrap_or_default();
    let client = Client::connect(library).map_err(BootstrapError::Failed)?;
    let size = client.job_size().map_err(BootstrapError::Failed)?;
    Ok(Member { client, size })
}

/// A process has one set of PMIx keys, whose values peers cache. So no two rounds may share a key,
/// even in different contexts.
static ROUNDS: AtomicU64 = AtomicU64::new(0);

struct Member {
    client: Client,
    size: u32,
}

impl Member {
    fn timed_out(&self, round: u64, key: &CStr, timeout: Duration) -> String {
        const ROLL_CALL: Duration = Duration::from_secs(1);
        const FEW: u32 = 256;
        // Servers answer later rounds from their caches, and not all ranks of a large job should ask.
        let asks = round == 0 && (self.size <= FEW || self.rank() == 0);
        let present = asks.then(|| self.client.publishers(self.size, key, ROLL_CALL));
        let missing = present.and_then(|present| missing_ranks(present, self.size));
        format!(
            "rank {} waited {timeout:?} (bootstrap_timeout) for {} to join through PMIx. Check that \
             every rank runs this program and gets this far",
            self.rank(),
            missing.as_deref().unwrap_or("the other ranks"),
        )
    }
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
            if !self.client.fence(&mut Patience::new(timeout))? {
                return Err(self.timed_out(round, &key, timeout));
            }
            // Some servers end a fence without the ranks that have left.
            let mut patience = Patience::new(timeout);
            let fetch = |rank| {
                let mut bytes = self.client.bytes(rank, &key, &mut patience)?.ok_or_else(|| {
                    format!(
                        "rank {} waited {timeout:?} (bootstrap_timeout) for rank {rank}'s card from \
                         PMIx. Check that it runs this program, and has not left the job",
                        self.rank()
                    )
                })?;
                bytes.pop();
                Ok(bytes)
            };
            (0..self.size).map(fetch).collect::<Result<_, String>>()
        };
        gather().map_err(BootstrapError::Failed)
    }
}
