//! Gathering through files.
//!
//! | File | Written by | Holds |
//! |---|---|---|
//! | `CALL` | rank 0, until all have answered the [`call`] | the job's random name |
//! | `CALL.RANK` | each rank, until then | its [`Seat`] |
//! | `mca1-JOB-ROUND/RANK` | each rank | its entry, with a random number of its own |
//! | `mca1-JOB-ROUND.all` | rank 0 | every entry |
//!
//! Rank 0 reads only under the name that it has just made up. The others follow whichever call they
//! find, and believe only an answer that holds their own number. So nothing left by an earlier job
//! is taken for this one's. A later round costs two reads per rank, and its last reader removes it.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use mca_core::{BootstrapError, Exchange, Patience, missing_ranks};
use serde::{Deserialize, Serialize};

use crate::call::{self, Caller};
use crate::folder::{Folder, is_gone};
use crate::seat::Seat;
use crate::sweep::{room, sweep};

/// Entries that come this soon are as fresh as those of a second call would be.
const PROMPT: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The rank's own random number.
    nonce: u64,
    /// The job's size, as that rank believes.
    size: u32,
    data: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Meeting {
    folder: Folder,
    name: Option<String>,
    call: String,
    /// Held during the first round.
    seat: Option<Seat>,
    rank: u32,
    size: u32,
    nonce: u64,
    /// Rank 0's name for the job, as far as it is known.
    job: Option<u64>,
    round: u64,
}

impl Meeting {
    pub(crate) fn new(
        path: &Path,
        name: Option<&str>,
        master: Option<&(String, String)>,
        rank: u32,
        size: u32,
    ) -> Result<Self, BootstrapError> {
        let nonce = getrandom::u64()
            .map_err(|error| BootstrapError::Failed(format!("no random numbers: {error}")))?;
        Ok(Self {
            folder: Folder::open(path).map_err(|error| unusable(path, &error))?,
            name: match (name, master) {
                (name, Some((host, port))) => {
                    Some(format!("{:?} at {host}:{port}", name.unwrap_or_default()))
                }
                (name, None) => name.map(|name| format!("{name:?}")),
            },
            call: call::name(name, master),
            seat: None,
            rank,
            size,
            nonce,
            job: (rank == 0).then_some(nonce),
            round: 0,
        })
    }

    fn room(&self, job: u64) -> String {
        room(job, self.round)
    }

    fn check_seat(&self) -> io::Result<()> {
        self.seat.as_ref().map_or(Ok(()), Seat::check)
    }

    fn gather(&mut self, mine: &[u8], timeout: Duration) -> io::Result<Option<Vec<Entry>>> {
        let entry = Entry {
            nonce: self.nonce,
            size: self.size,
            data: mine.to_vec(),
        };
        let entry = postcard::to_stdvec(&entry).map_err(io::Error::other)?;
        if self.round == 0 {
            let name = format!("{}.{}", self.call, self.rank);
            self.seat = Some(Seat::take(self.folder.path.join(name), self.rank)?);
        }
        let mut patience = Patience::new(timeout);
        let gathered = match self.rank {
            0 => self.lead(&entry, &mut patience),
            _ => self.follow(&entry, &mut patience),
        };
        self.seat = None;
        gathered
    }

    fn post(&self, job: u64, entry: &[u8]) -> io::Result<()> {
        self.folder
            .write(&format!("{}/{}", self.room(job), self.rank), entry)
    }

    fn lead(&mut self, entry: &[u8], patience: &mut Patience) -> io::Result<Option<Vec<Entry>>> {
        let mut caller = (self.round == 0).then(|| Caller::new(&self.call));
        if caller.is_some() {
            if let Some(abandoned) = call::read(&self.folder, &self.call)? {
                self.folder.remove_with_content(&self.room(abandoned));
            }
            let _ = sweep(&self.folder);
        }
        let start = Instant::now();
        let mut entries = self.collect(&mut caller, entry, patience)?;
        if caller.is_some() && entries.is_some() && start.elapsed() > PROMPT {
            // A rank may have died during that long wait. It misses a second call, which its successor can answer.
            self.folder.remove_with_content(&self.room(self.nonce));
            self.job = Some(self.nonce.wrapping_add(1));
            entries = self.collect(&mut caller, entry, patience)?;
        }
        let Some(entries) = entries else {
            return Ok(None);
        };
        if let Some(caller) = caller {
            caller.withdraw(&self.folder);
        }
        let answer = postcard::to_stdvec(&entries).map_err(io::Error::other)?;
        let room = self.room(self.job.unwrap_or(self.nonce));
        self.folder.write(&format!("{room}.all"), &answer)?;
        Ok(Some(entries))
    }

    /// Entries are read only once all are there, so that each is its rank's latest.
    fn collect(
        &self,
        caller: &mut Option<Caller>,
        entry: &[u8],
        patience: &mut Patience,
    ) -> io::Result<Option<Vec<Entry>>> {
        let job = self.job.unwrap_or(self.nonce);
        let room = self.room(job);
        self.folder.make(&room)?;
        self.post(job, entry)?;
        let read = |rank| {
            let bytes = self.folder.read(&format!("{room}/{rank}"))?;
            let entry = bytes.map(|bytes| postcard::from_bytes(&bytes));
            entry.transpose().map_err(io::Error::other)
        };
        loop {
            if let Some(caller) = caller {
                caller.call(&self.folder, job)?;
            }
            let entries = match missing_ranks(self.folder.numbers(&room)?, self.size) {
                None => (0..self.size).map(read).collect::<io::Result<_>>()?,
                Some(_) => None,
            };
            self.check_seat()?;
            if entries.is_some() || !wait(patience) {
                return Ok(entries);
            }
        }
    }

    fn follow(&mut self, entry: &[u8], patience: &mut Patience) -> io::Result<Option<Vec<Entry>>> {
        if let Some(job) = self.job.filter(|_| self.round > 0) {
            self.folder.make(&self.room(job))?;
            self.post(job, entry)?;
        }
        loop {
            // Read before the answer, since the next job may call once this one is answered.
            let called = if self.round == 0 {
                call::read(&self.folder, &self.call)?
            } else {
                None
            };
            let answer = self.answer()?;
            self.check_seat()?;
            if let Some(entries) = answer {
                return Ok(Some(entries));
            }
            if let Some(job) = called.filter(|_| called != self.job) {
                self.leave();
                match self.post(job, entry) {
                    Ok(()) => self.job = called,
                    Err(error) if is_gone(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            if !wait(patience) {
                return Ok(None);
            }
        }
    }

    fn answer(&self) -> io::Result<Option<Vec<Entry>>> {
        let Some(job) = self.job else { return Ok(None) };
        let bytes = self.folder.read(&format!("{}.all", self.room(job)))?;
        let entries = bytes.and_then(|bytes| postcard::from_bytes::<Vec<Entry>>(&bytes).ok());
        let is_mine = |entry: &Entry| entry.nonce == self.nonce;
        Ok(entries.filter(|entries| entries.get(self.rank as usize).is_some_and(is_mine)))
    }

    fn leave(&self) {
        let Some(job) = self.job else { return };
        let room = self.room(job);
        self.folder.remove(&format!("{room}/{}", self.rank));
        if self.folder.remove_if_empty(&room) {
            self.folder.remove(&format!("{room}.all"));
        }
    }

    /// The files stay, so that the ranks still waiting name the same absentees.
    fn timed_out(&self, timeout: Duration) -> BootstrapError {
        let present = self.job.map(|job| self.folder.numbers(&self.room(job)));
        let missing = present
            .and_then(Result::ok)
            .and_then(|it| missing_ranks(it, self.size));
        let job = self.name.as_ref().map(|name| {
            format!(". This rank's job is named {name}; if theirs is not, set bootstrap_job")
        });
        BootstrapError::Failed(format!(
            "rank {} waited {timeout:?} (bootstrap_timeout) in {} for {}. Check that all {} ranks \
             have started, each with a rank of its own, as one user, and with this same folder{}",
            self.rank,
            self.folder.path.display(),
            missing.as_deref().unwrap_or("rank 0"),
            self.size,
            job.unwrap_or_default(),
        ))
    }
}

impl Exchange for Meeting {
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
        let entries = self
            .gather(mine, timeout)
            .map_err(|error| unusable(&self.folder.path, &error))?
            .ok_or_else(|| self.timed_out(timeout))?;
        self.leave();
        self.round += 1;
        let size = entries.len();
        if let Some(odd) = entries.iter().position(|entry| entry.size as usize != size) {
            return Err(BootstrapError::Failed(format!(
                "rank 0 was told that the job has {size} ranks, and rank {odd} that it has {}: \
                 give all the same bootstrap_dir_size",
                entries[odd].size
            )));
        }
        Ok(entries.into_iter().map(|entry| entry.data).collect())
    }
}

/// False once the time is up.
fn wait(patience: &mut Patience) -> bool {
    patience.pause().map(std::thread::sleep).is_some()
}

fn unusable(path: &Path, error: &io::Error) -> BootstrapError {
    let path = path.display();
    BootstrapError::Failed(format!(
        "cannot use the folder {path} (bootstrap_dir_path): {error}"
    ))
}
