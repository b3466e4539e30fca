//! Sets of CPUs, by the operating system's numbers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One more than the highest CPU number that a list may hold.
const CPU_LIMIT: u32 = 1 << 16;

/// A set of CPUs, written `0-3,8`.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CpuSet {
    /// Never ends in a zero, so that equal sets compare equal.
    words: Vec<u64>,
}

/// A CPU list that could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a CPU number or rising range below {CPU_LIMIT}; write a list like 0-3,8")]
pub struct CpuSetError(String);

impl CpuSet {
    /// Whether it holds no CPU.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// How many CPUs it holds.
    pub fn len(&self) -> usize {
        self.words.iter().map(|w| w.count_ones() as usize).sum()
    }

    /// Whether it holds `cpu`.
    pub fn contains(&self, cpu: u32) -> bool {
        let word = self.words.get(cpu as usize / 64);
        word.is_some_and(|word| word >> (cpu % 64) & 1 == 1)
    }

    /// Whether the two share a CPU.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).any(|(a, b)| a & b != 0)
    }

    /// Whether every CPU of this set is in `other`.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.words.len() <= other.words.len()
            && self
                .words
                .iter()
                .zip(&other.words)
                .all(|(a, b)| a & !b == 0)
    }

    /// The CPUs that both hold.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().filter(|&cpu| other.contains(cpu)).collect()
    }

    /// The CPUs, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.words.len() as u32 * 64).filter(|&cpu| self.contains(cpu))
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut words = Vec::new();
        for cpu in cpus {
            let word = cpu as usize / 64;
            words.resize(words.len().max(word + 1), 0);
            words[word] |= 1 << (cpu % 64);
        }
        Self { words }
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(list: &str) -> Result<Self, CpuSetError> {
        let mut ranges = Vec::new();
        for term in list.split(',').map(str::trim).filter(|t| !t.is_empty()) {
            let (first, last) = term.split_once('-').unwrap_or((term, term));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last < CPU_LIMIT => {
                    ranges.push((first, last + 1));
                }
                _ => return Err(CpuSetError(term.chars().take(40).collect())),
            }
        }
        // Overlaps are cut off, so a long list of wide ranges costs no more than one.
        ranges.sort_unstable();
        let mut seen = 0;
        let fresh = |(start, end): (u32, u32)| {
            let range = start.max(seen)..end;
            seen = seen.max(end);
            range
        };
        Ok(ranges.into_iter().flat_map(fresh).collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuSet({self})")
    }
}

impl From<CpuSet> for String {
    fn from(cpus: CpuSet) -> Self {
        cpus.to_string()
    }
}

impl TryFrom<String> for CpuSet {
    type Error = CpuSetError;

    fn try_from(list: String) -> Result<Self, CpuSetError> {
        list.parse()
    }
}
