//! The `pmi` bootstrap, for MPICH's and Intel's `mpiexec`, Flux and `srun --mpi=pmi2`. It speaks version 1 of PMI's wire
//! protocol, which all of them serve, and needs no library.

mod client;
mod process;
mod session;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use mca_core::machine::Launch;
use mca_core::param::Params;
use mca_core::{
    Bootstrap, BootstrapError, BootstrapFramework, Component, Description, Exchange, Patience,
};

use client::Client;
use session::Session;

/// The `pmi` component of the `bootstrap` framework.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pmi;

mca_core::register!(BootstrapFramework, Pmi);

/// A launcher gives a process one connection, and never another. So all contexts share it, until the process exits.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

impl Component for Pmi {
    fn describe(&self) -> Description {
        let summary = "The PMI socket of Hydra, Flux or srun --mpi=pmi2";
        Description::new("pmi", env!("CARGO_PKG_VERSION"), 40, summary)
    }
}

impl Bootstrap for Pmi {
    fn join(
        &self,
        launch: Option<&Launch>,
        params: &Params,
    ) -> Result<Box<dyn Exchange>, BootstrapError> {
        // The socket serves one program only, and the shell of `srun --pty` may run many.
        if launch.is_some_and(|launch| launch.size == Some(1)) && !params.is_set("bootstrap") {
            return Err(BootstrapError::Unavailable(
                "a job of one needs no PMI".to_owned(),
            ));
        }
        let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
        let session = match &mut *session {
            Some(session) => session,
            none => {
                let timeout = params.get("bootstrap_timeout");
                let timeout = timeout.map_err(|error| BootstrapError::Failed(error.to_string()))?;
                let client = connect(launch, &mut Patience::new(timeout))?;
                process::at_exit(leave);
                none.insert(Session::new(client))
            }
        };
        let Client { rank, size, .. } = session.client;
        Ok(Box::new(Member { rank, size }))
    }
}

fn connect(launch: Option<&Launch>, patience: &mut Patience) -> Result<Client, BootstrapError> {
    let unavailable = |why: &str| Err(BootstrapError::Unavailable(why.to_owned()));
    let text = |name: &str| std::env::var(name).ok().filter(|text| !text.is_empty());
    let number = |name: &str| text(name)?.trim().parse::<u32>().ok();
    let own = |name: &str| {
        number(name).filter(|_| launch.is_some_and(|it| it.rank.is_some() && !it.inherits(name)))
    };
    let by_descriptor = number("PMI_FD").zip(own("PMI_RANK").zip(number("PMI_SIZE")));
    let by_port = text("PMI_PORT").zip(own("PMI_ID"));
    let client = match (by_descriptor, by_port) {
        (None, None) => {
            return unavailable(
                "the launcher gave this process no PMI socket, as MPICH's mpiexec, Flux or srun --mpi=pmi2 would",
            );
        }
        _ if process::uses_mpi() => {
            return unavailable(
                "this process has initialized MPI, which has taken the launcher's PMI socket",
            );
        }
        (Some((descriptor, (rank, size))), _) => match process::inherited_socket(descriptor) {
            Some(socket) => Client::new(socket, rank, size, patience),
            None => {
                return unavailable(&format!(
                    "PMI_FD={descriptor} is not an inherited socket; a program between the launcher and \
                     this one has closed it, as Python's subprocess does without pass_fds"
                ));
            }
        },
        (None, Some((address, id))) => Client::dial(&address, id, patience),
    };
    client.map_err(BootstrapError::Failed)
}

/// Hydra takes an exit without this for a crash, and ends the other ranks.
extern "C" fn leave() {
    if let Ok(mut session) = SESSION.try_lock()
        && let Some(session) = &mut *session
    {
        session.client.finalize();
    }
}

struct Member {
    rank: u32,
    size: u32,
}

impl Exchange for Member {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn all_gather(
        &mut self,
        mine: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
        let session = session.as_mut().ok_or_else(|| "PMI is closed".to_owned());
        session
            .and_then(|session| session.all_gather(mine, &mut Patience::new(timeout)))
            .map_err(BootstrapError::Failed)
    }
}
