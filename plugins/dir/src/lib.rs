//! The `dir` bootstrap: ranks meet in a folder that all of them can write.

mod call;
mod folder;
mod meeting;
mod seat;
mod sweep;

use std::path::Path;

use mca_core::machine::Launch;
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Bootstrap, BootstrapError, BootstrapFramework, Component, Description, Exchange, Log, job_name,
    log,
};

/// The `dir` component of the `bootstrap` framework.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dir;

mca_core::register!(BootstrapFramework, Dir);

impl Component for Dir {
    fn describe(&self) -> Description {
        let path = "A folder that every rank can write";
        let number = |name, help| Param::new(name, Kind::int(-1..=i32::MAX.into()), "-1", help);
        // Above the others, since it applies only when someone has named a folder.
        Description::new("dir", env!("CARGO_PKG_VERSION"), 60, "A shared folder")
            .param(Param::new("path", Kind::Text, "", path).level(1))
            .param(number("rank", "This process's rank; -1 takes the launcher's").level(2))
            .param(
                number(
                    "size",
                    "How many ranks the job has; -1 takes the launcher's",
                )
                .level(2),
            )
    }
}

impl Bootstrap for Dir {
    fn join(
        &self,
        launch: Option<&Launch>,
        params: &Params,
    ) -> Result<Box<dyn Exchange>, BootstrapError> {
        let path = params.text("bootstrap_dir_path").unwrap_or_default();
        if path.is_empty() {
            let why = "set bootstrap_dir_path to a folder that every rank can write";
            return Err(BootstrapError::Unavailable(why.to_owned()));
        }
        let given = |name: &str| {
            let number = params.get::<i64>(&format!("bootstrap_dir_{name}")).ok();
            number.and_then(|number| u32::try_from(number).ok())
        };
        let (rank, size) = (given("rank"), given("size"));
        // Ranks that are numbered by hand may come from several of a launcher's jobs.
        let launchers = launch.filter(|_| rank.is_none());
        let job = job_name(launchers, params);
        let master = launchers.filter(|launch| launch.job.as_deref() == job);
        let master = master.and_then(|launch| launch.master.as_ref());
        let unknown = |name| {
            let why = format!(
                "no launcher has told this process the job's {name}: set bootstrap_dir_{name}"
            );
            match launchers {
                // A launcher that gives no size has a server, which another component can ask.
                Some(launch) if size.or(launch.size).is_none() => {
                    let log = Log::component(params, "bootstrap", "dir");
                    log!(
                        log,
                        WARN,
                        "the folder {path} (bootstrap_dir_path) is not used, since {why}"
                    );
                    BootstrapError::Unavailable(why)
                }
                _ => BootstrapError::Failed(why),
            }
        };
        let rank = rank.or(launch.and_then(|launch| launch.rank));
        let size = size.or(launch.and_then(|launch| launch.size));
        let (rank, size) = (
            rank.ok_or_else(|| unknown("rank"))?,
            size.ok_or_else(|| unknown("size"))?,
        );
        if rank >= size {
            return Err(BootstrapError::Failed(format!(
                "a job of size {size} has no rank {rank}: ranks count from 0 \
                 (bootstrap_dir_rank, bootstrap_dir_size)"
            )));
        }
        Ok(Box::new(meeting::Meeting::new(
            Path::new(path),
            job,
            master,
            rank,
            size,
        )?))
    }
}
