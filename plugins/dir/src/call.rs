//! The file by which rank 0 calls the others to its room.
//!
//! Its name is `mca1-call`, then a checksum of the job's name and the master's port, then `@` and the master's host in
//! hex, as far as the job has those. So jobs never hear each other. With `.RANK` it is the name of a [`Seat`].

use std::collections::BTreeSet;
use std::io;
use std::net::UdpSocket;

use crate::folder::Folder;
use crate::seat::Seat;

pub(crate) const PREFIX: &str = "mca1-call";

pub(crate) fn name(job: Option<&str>, master: Option<&(String, String)>) -> String {
    /// What a file's name has room for.
    const LONGEST_HOST: usize = 100;
    let checksum = |text: &str| crc32fast::hash(text.as_bytes());
    match (job, master) {
        (None, None) => PREFIX.to_owned(),
        (Some(job), None) => format!("{PREFIX}-{:08x}", checksum(job)),
        (job, Some((host, port))) => format!(
            "{PREFIX}-{:08x}@{}",
            checksum(&format!("{}:{port}", job.unwrap_or_default())),
            hex::encode(&host.as_bytes()[..host.len().min(LONGEST_HOST)])
        ),
    }
}

/// The random number in a call.
pub(crate) fn read(folder: &Folder, call: &str) -> io::Result<Option<u64>> {
    let bytes = folder.read(call)?;
    Ok(bytes.and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?))))
}

/// Rank 0's calls: its own, and one for each other way in which waiting ranks spell its host.
pub(crate) struct Caller {
    /// Its own comes first.
    calls: Vec<String>,
    seats: Vec<Seat>,
    considered: BTreeSet<String>,
}

impl Caller {
    pub(crate) fn new(call: &str) -> Self {
        Self {
            calls: vec![call.to_owned()],
            seats: Vec::new(),
            considered: BTreeSet::from([call.to_owned()]),
        }
    }

    /// Keeps every call written, since a sweep may take one for that of an earlier job.
    pub(crate) fn call(&mut self, folder: &Folder, job: u64) -> io::Result<()> {
        self.find_spellings(folder)?;
        self.seats.iter().try_for_each(Seat::check)?;
        for call in &self.calls {
            if read(folder, call)? != Some(job) {
                folder.write(call, &job.to_le_bytes())?;
            }
        }
        Ok(())
    }

    pub(crate) fn withdraw(self, folder: &Folder) {
        self.calls.iter().for_each(|call| folder.remove(call));
    }

    fn find_spellings(&mut self, folder: &Folder) -> io::Result<()> {
        let Some((stem, _)) = self.calls[0].split_once('@') else {
            return Ok(());
        };
        let stem = format!("{stem}@");
        for seat in folder.names("")? {
            if let Some((call, _)) = seat.split_once('.')
                && let Some(host) = call.strip_prefix(&stem)
                && self.considered.insert(call.to_owned())
                && is_this_host(host)
                && let Some(seat) = Seat::take_if_free(folder.path.join(format!("{call}.0")))?
            {
                self.calls.push(call.to_owned());
                self.seats.push(seat);
            }
        }
        Ok(())
    }
}

/// Only a host's own addresses can be bound.
fn is_this_host(digits: &str) -> bool {
    let host = hex::decode(digits)
        .ok()
        .and_then(|it| String::from_utf8(it).ok());
    host.is_some_and(|host| UdpSocket::bind((&*host, 0)).is_ok())
}
