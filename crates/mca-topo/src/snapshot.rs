//! A host written down: snapshots, and the reader for each kind of machine file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use mca_core::Offers;
use mca_core::machine::{Machine, Process};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::xml;

/// Raised only when a reader of the last version would misread a file. New keys do not raise it.
const VERSION: u64 = 1;
const SIZE_LIMIT: u64 = 32 << 20;

/// A host, a process on it and what each provider offered there: enough to replay a choice.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The host.
    pub machine: Machine,
    /// The process that took the snapshot.
    pub process: Process,
    /// Each provider's answer, by its name. Empty for XML.
    pub offers: BTreeMap<String, Offers>,
}

#[derive(Serialize)]
struct Written<'a> {
    version: u64,
    machine: &'a Machine,
    process: &'a Process,
    offers: &'a BTreeMap<String, Offers>,
}

#[derive(Deserialize)]
struct Stored {
    version: u64,
    machine: Machine,
    #[serde(default)]
    process: Process,
    #[serde(default)]
    offers: BTreeMap<String, Offers>,
}

/// What every version has in common.
#[derive(Deserialize)]
struct Header {
    version: u64,
    #[serde(rename = "machine")]
    _machine: serde::de::IgnoredAny,
}

/// What is wrong with a file.
enum Fault {
    /// The remedy is to make another.
    Unfit(String),
    Mendable(String),
}

impl Fault {
    fn in_file(self, path: Option<&Path>) -> Error {
        let (problem, command) = match self {
            Self::Unfit(problem) => (problem, Some("mca-info".to_owned())),
            Self::Mendable(problem) => (problem, None),
        };
        let path = path.map(Path::to_owned);
        Error::File {
            path,
            problem,
            command,
        }
    }
}

impl Snapshot {
    /// A snapshot of `machine`, with an unbound process and no offers.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            ..Self::default()
        }
    }

    /// Reads a snapshot, or a topology in the XML of `lstopo` or NCCL, of at most 32 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let snapshot = read_text(path).and_then(|text| Self::from_text(&text));
        snapshot.map_err(|fault| fault.in_file(Some(path)))
    }

    /// Reads the text of such a file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::from_text(text).map_err(|fault| fault.in_file(None))
    }

    /// The snapshot as versioned JSON, with no final newline.
    pub fn to_json(&self) -> String {
        let written = Written {
            version: VERSION,
            machine: &self.machine,
            process: &self.process,
            offers: &self.offers,
        };
        serde_json::to_string_pretty(&written).expect("every key is a string")
    }

    fn from_text(text: &str) -> Result<Self, Fault> {
        check_size(text.len() as u64)?;
        let text = text.trim_start_matches('\u{feff}');
        let snapshot = match text.trim_start().chars().next() {
            Some('{') => Self::from_json(text)?,
            Some('<') => Self::new(xml::machine(text).map_err(Fault::Mendable)?),
            Some(_) => return Err(Fault::Unfit("is neither a snapshot nor lstopo XML".into())),
            None => return Err(Fault::Unfit("is empty".into())),
        };
        if snapshot.machine.cpus.is_empty() {
            return Err(Fault::Unfit("lists no CPUs".into()));
        }
        Ok(snapshot)
    }

    fn from_json(text: &str) -> Result<Self, Fault> {
        let stored: Stored = serde_json::from_str(text).or_else(|error| {
            // A later version may not fit our types, and its number is the better explanation.
            if let Ok(Header { version, .. }) = serde_json::from_str(text) {
                check_version(version)?;
            }
            Err(if error.is_eof() {
                Fault::Mendable(format!(
                    "is cut short at line {}; copy it again",
                    error.line()
                ))
            } else {
                Fault::Unfit(format!("is not a valid snapshot: {error}"))
            })
        })?;
        check_version(stored.version)?;
        Ok(Self {
            machine: stored.machine,
            process: stored.process,
            offers: stored.offers,
        })
    }
}

fn check_version(version: u64) -> Result<(), Fault> {
    match version {
        VERSION => Ok(()),
        0 => Err(Fault::Unfit("has version 0, which no snapshot has".into())),
        _ => Err(Fault::Mendable(format!(
            "is a version {version} snapshot, and this release reads version {VERSION}; \
             use a newer release, or take the snapshot again with this one"
        ))),
    }
}

fn check_size(bytes: u64) -> Result<(), Fault> {
    if bytes > SIZE_LIMIT {
        let limit = SIZE_LIMIT >> 20;
        return Err(Fault::Unfit(format!(
            "is larger than the limit of {limit} MiB"
        )));
    }
    Ok(())
}

/// The machine in a file that must be NCCL's.
pub(crate) fn read_nccl(path: &Path) -> Result<Machine, String> {
    let text = read_text(path).map_err(|(Fault::Unfit(why) | Fault::Mendable(why))| why)?;
    xml::nccl_machine(text.trim_start_matches('\u{feff}'))
}

fn read_text(path: &Path) -> Result<String, Fault> {
    let unreadable = |error| Fault::Mendable(format!("cannot be read: {error}"));
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    check_size(size)?;
    // A pipe has no size until it is read.
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let mut limited = file.take(SIZE_LIMIT + 1);
    limited.read_to_end(&mut bytes).map_err(unreadable)?;
    check_size(bytes.len() as u64)?;
    String::from_utf8(bytes).map_err(|_| Fault::Mendable("is not UTF-8 text; save it so".into()))
}
