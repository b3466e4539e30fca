//! Noticing that two live processes claim one rank, so that jobs with no name, or the same one, do not mix.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use crate::folder::is_gone;

/// A locked file. A second claimant makes it longer, and both give up: neither knows whose the other ranks are.
#[derive(Debug)]
pub(crate) struct Seat {
    path: PathBuf,
    rank: u32,
    /// Its length before it was locked.
    len: u64,
    _lock: File,
}

impl Seat {
    pub(crate) fn take(path: PathBuf, rank: u32) -> io::Result<Self> {
        Self::lock(path, rank)?.or_else(|mut held| {
            held.write_all(b"!")?;
            Err(contested(rank))
        })
    }

    /// Rank 0's seat under another name, unless that is another job's.
    pub(crate) fn take_if_free(path: PathBuf) -> io::Result<Option<Self>> {
        Ok(Self::lock(path, 0)?.ok())
    }

    /// The inner error is the file, which another process holds.
    fn lock(path: PathBuf, rank: u32) -> io::Result<Result<Self, File>> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        loop {
            let file = options.open(&path)?;
            let status = file.metadata()?;
            // Any other failure is a file system without locks, where only names keep jobs apart.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Ok(Err(file));
            }
            // Its last holder may have removed it meanwhile.
            match fs::symlink_metadata(&path) {
                Ok(now) if now.ino() == status.ino() => {
                    let (len, _lock) = (status.len(), file);
                    return Ok(Ok(Self {
                        path,
                        rank,
                        len,
                        _lock,
                    }));
                }
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
    }

    /// Fails if another process has claimed the rank.
    pub(crate) fn check(&self) -> io::Result<()> {
        // Opening it anew makes an NFS client ask the server.
        match File::open(&self.path)?.metadata()?.len() == self.len {
            true => Ok(()),
            false => Err(contested(self.rank)),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn contested(rank: u32) -> io::Error {
    io::Error::other(format!(
        "two processes are starting there as rank {rank}. Give each process a rank of its own, and \
         each job its own folder or its own bootstrap_job"
    ))
}
