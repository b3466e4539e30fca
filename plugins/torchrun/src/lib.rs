//! The `torchrun` bootstrap, for every launcher that sets `MASTER_ADDR` and `MASTER_PORT`.
//!
//! Rank 0 gathers the cards over encrypted connections. If torch's store is at that address, rank 0 leaves its own
//! address and public key there. If not, it listens there itself, until the others have come.

mod follower;
mod leader;
mod protocol;
mod store;

use std::time::Duration;

use mca_core::machine::Launch;
use mca_core::param::Params;
use mca_core::{
    Bootstrap, BootstrapError, BootstrapFramework, Component, Description, Exchange, Patience,
    job_name,
};
use mca_seal::Token;

use protocol::{Connection, Job};

/// The `torchrun` component of the `bootstrap` framework.
#[derive(Debug, Clone, Copy, Default)]
pub struct Torchrun;

mca_core::register!(BootstrapFramework, Torchrun);

impl Component for Torchrun {
    fn describe(&self) -> Description {
        let summary = "Rank 0, found through torchrun's store or at MASTER_ADDR";
        // Last, since a launcher's own server lets no stranger in.
        Description::new("torchrun", env!("CARGO_PKG_VERSION"), 30, summary)
    }
}

impl Bootstrap for Torchrun {
    fn join(
        &self,
        launch: Option<&Launch>,
        params: &Params,
    ) -> Result<Box<dyn Exchange>, BootstrapError> {
        let unavailable = |why: &str| Err(BootstrapError::Unavailable(why.to_owned()));
        let text =
            |name| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
        let Some(host) = text("MASTER_ADDR") else {
            return unavailable(
                "set MASTER_ADDR and MASTER_PORT to rank 0's host and a free port, as torchrun does",
            );
        };
        let Some((launch, (rank, size))) = launch.and_then(|it| Some((it, it.rank.zip(it.size)?)))
        else {
            return unavailable("MASTER_ADDR is set, but not both RANK and WORLD_SIZE");
        };
        if launch.inherits("RANK") && text("TORCHELASTIC_RUN_ID").is_some() && size > 1 {
            let name = &launch.launcher;
            return unavailable(&format!("MASTER_ADDR is that of a torchrun outside {name}"));
        }
        let port = text("MASTER_PORT").unwrap_or_default();
        let port = match port.parse() {
            Ok(port @ 1..) => port,
            _ if size == 1 => 0,
            _ => {
                return Err(BootstrapError::Failed(format!(
                    "MASTER_PORT={port:?} is not a port; set it to one from 1 to 65535 that is free on rank 0's host"
                )));
            }
        };
        let token = params
            .text("transport_token_file")
            .filter(|path| !path.is_empty() && size > 1);
        let job = Job {
            rank,
            size,
            is_one_host: launch.local_size == Some(size),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            has_store: text("TORCHELASTIC_USE_AGENT_STORE")
                .is_some_and(|it| it.eq_ignore_ascii_case("true")),
            name: job_name(Some(launch), params)
                .unwrap_or_default()
                .to_owned(),
            token: token
                .map(Token::from_file)
                .transpose()
                .map_err(BootstrapError::Failed)?,
        };
        Ok(Box::new(Member {
            job,
            peers: Vec::new(),
        }))
    }
}

struct Member {
    job: Job,
    /// At rank 0 the other ranks, in order, and elsewhere rank 0. None before the first round.
    peers: Vec<Connection>,
}

impl Exchange for Member {
    fn rank(&self) -> u32 {
        self.job.rank
    }

    fn size(&self) -> u32 {
        self.job.size
    }

    fn all_gather(
        &mut self,
        mine: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        let (job, patience) = (&self.job, &mut Patience::new(timeout));
        let gathered = match job.rank {
            _ if job.size == 1 => Ok(vec![mine.to_vec()]),
            0 => leader::gather(job, &mut self.peers, mine, patience),
            _ => follower::gather(job, &mut self.peers, mine, patience),
        };
        gathered.map_err(BootstrapError::Failed)
    }

    /// The transports need the descriptors.
    fn finish(&mut self) {
        self.peers.clear();
    }
}
