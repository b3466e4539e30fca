//! Clearing away what failed jobs have left, whatever their names.

use std::io;
use std::time::Duration;

use crate::call;
use crate::folder::Folder;

/// Locks may not reach other hosts, so only time shows that a job was killed.
const STALE: Duration = Duration::from_secs(24 * 3600);

/// The subfolder in which a job gathers one round.
pub(crate) fn room(job: u64, round: u64) -> String {
    format!("mca1-{job:016x}-{round}")
}

pub(crate) fn sweep(folder: &Folder) -> io::Result<()> {
    for name in folder
        .names("")?
        .iter()
        .filter(|it| it.starts_with("mca1-"))
    {
        let is_call = name.starts_with(call::PREFIX) && !name.contains('.');
        // Rank 0 is seated for as long as it calls. The second reading shows that it has not just finished.
        if is_call
            && let Some(job) = call::read(folder, name)?
            && folder.read(&format!("{name}.0"))?.is_none()
            && call::read(folder, name)? == Some(job)
        {
            folder.remove(name);
            folder.remove_with_content(&room(job, 0));
        } else if folder.age(name).is_some_and(|age| age > STALE) {
            folder.remove(name);
            folder.remove_with_content(name);
        }
    }
    Ok(())
}
