//! Gathering through files.
//!
//! | File | Written by | Holds |
//! |---|---|---|
//! | `mca1-call` | rank 0, until all have answered | the job's random name |
//! | `mca1-call.RANK` | each rank, until then | its [`Seat`] |
//! | `mca1-JOB-ROUND/RANK` | each rank | its entry, with a random number of its own |
//! | `mca1-JOB-ROUND.all` | rank 0 | every entry |
//!
//! Where the job has a name, `call` is followed by a checksum of it, so jobs never hear each other.
//!
//! Rank 0 reads only under the name that it has just made up. The others follow whichever call they
//! find, and believe only an answer that holds their own number. So nothing left by an earlier job
//! is taken for this one's. A round costs two reads per rank, and its last reader removes it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use mca_core::{BootstrapError, Exchange, Patience, missing_ranks};

use crate::folder::{Folder, is_gone};
use crate::seat::Seat;

/// A rank's random number, the job size that it believes, and its data.
type Entry = (u64, u32, Vec<u8>);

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
    /// Rank 0's nonce, as far as it is known.
    job: Option<u64>,
    round: u64,
}

impl Meeting {
    pub(crate) fn new(
        path: &Path,
        name: Option<&str>,
        rank: u32,
        size: u32,
    ) -> Result<Self, BootstrapError> {
        let nonce = getrandom::u64()
            .map_err(|error| BootstrapError::Failed(format!("no random numbers: {error}")))?;
        Ok(Self {
            folder: Folder::open(path).map_err(|error| unusable(path, &error))?,
            name: name.map(String::from),
            call: match name {
                Some(name) => format!("mca1-call-{:08x}", crc32fast::hash(name.as_bytes())),
                None => "mca1-call".to_owned(),
            },
            seat: None,
            rank,
            size,
            nonce,
            job: (rank == 0).then_some(nonce),
            round: 0,
        })
    }

    fn room(&self, job: u64) -> String {
        format!("mca1-{job:016x}-{}", self.round)
    }

    fn called(&self) -> io::Result<Option<u64>> {
        let bytes = self.folder.read(&self.call)?;
        Ok(bytes.and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?))))
    }

    fn check_seat(&self) -> io::Result<()> {
        self.seat.as_ref().map_or(Ok(()), Seat::check)
    }

    fn gather(&mut self, mine: &[u8], timeout: Duration) -> io::Result<Option<Vec<Entry>>> {
        let entry =
            postcard::to_stdvec(&(self.nonce, self.size, mine)).map_err(io::Error::other)?;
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

    fn lead(&self, entry: &[u8], patience: &mut Patience) -> io::Result<Option<Vec<Entry>>> {
        let room = self.room(self.nonce);
        self.folder.make(&room)?;
        self.post(self.nonce, entry)?;
        if self.round == 0 {
            let abandoned = self.called()?;
            self.folder.write(&self.call, &self.nonce.to_le_bytes())?;
            if let Some(job) = abandoned {
                self.folder.remove_with_content(&self.room(job));
            }
        }
        let mut entries = BTreeMap::new();
        loop {
            for rank in self.folder.numbers(&room)? {
                if rank < self.size
                    && !entries.contains_key(&rank)
                    && let Some(bytes) = self.folder.read(&format!("{room}/{rank}"))?
                {
                    entries.insert(
                        rank,
                        postcard::from_bytes(&bytes).map_err(io::Error::other)?,
                    );
                }
            }
            self.check_seat()?;
            if entries.len() == self.size as usize {
                break;
            } else if !wait(patience) {
                return Ok(None);
            }
        }
        if self.round == 0 {
            self.folder.remove(&self.call);
        }
        let entries: Vec<Entry> = entries.into_values().collect();
        let answer = postcard::to_stdvec(&entries).map_err(io::Error::other)?;
        self.folder.write(&format!("{room}.all"), &answer)?;
        Ok(Some(entries))
    }

    fn follow(&mut self, entry: &[u8], patience: &mut Patience) -> io::Result<Option<Vec<Entry>>> {
        if let Some(job) = self.job.filter(|_| self.round > 0) {
            self.folder.make(&self.room(job))?;
            self.post(job, entry)?;
        }
        loop {
            // Read before the answer, since the next job may call once this one is answered.
            let called = if self.round == 0 {
                self.called()?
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
        let is_mine = |entry: &Entry| entry.0 == self.nonce;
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
            format!(". This rank's job is named {name:?}; if theirs is not, set bootstrap_dir_job")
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
        if let Some(odd) = entries.iter().position(|entry| entry.1 as usize != size) {
            return Err(BootstrapError::Failed(format!(
                "rank 0 was told that the job has {size} ranks, and rank {odd} that it has {}: \
                 give all the same bootstrap_dir_size",
                entries[odd].1
            )));
        }
        Ok(entries.into_iter().map(|entry| entry.2).collect())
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
