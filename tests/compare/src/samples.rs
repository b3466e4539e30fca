//! What has been measured.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    Latency,
    Rate,
    Bandwidth,
    StartUp,
    Allreduce,
    Broadcast,
    Alltoall,
}

impl Metric {
    pub(crate) const SUMMARY: [Self; 4] =
        [Self::Latency, Self::Rate, Self::Bandwidth, Self::StartUp];
    pub(crate) const COLLECTIVES: [Self; 3] = [Self::Allreduce, Self::Broadcast, Self::Alltoall];

    /// Its JSON key, its name, its unit in the report, and how many of the key's units that is.
    pub(crate) fn describe(self) -> (&'static str, &'static str, &'static str, f64) {
        match self {
            Self::Latency => ("latency_us", "latency", "µs", 1.0),
            Self::Rate => ("messages_per_s", "rate", "M/s", 1e6),
            Self::Bandwidth => ("bytes_per_s", "bandwidth", "GB/s", 1e9),
            Self::StartUp => ("init_ms", "start-up", "ms", 1.0),
            Self::Allreduce => ("latency_us", "allreduce", "µs", 1.0),
            Self::Broadcast => ("latency_us", "broadcast", "µs", 1.0),
            Self::Alltoall => ("latency_us", "alltoall", "µs", 1.0),
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub(crate) fn advantage(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Rate | Self::Bandwidth => ours / theirs,
            _ => theirs / ours,
        }
    }

    /// In the report's unit, to three digits.
    pub(crate) fn number(self, value: f64) -> String {
        let value = value / self.describe().3;
        let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
        format!("{value:.decimals$}")
    }

    pub(crate) fn with_unit(self, value: f64) -> String {
        format!("{} {}", self.number(value), self.describe().2)
    }
}

/// A metric, at one size of the sweep or else from the summary.
pub(crate) type What = (Metric, Option<u64>);
pub(crate) type Figures = Vec<(What, f64)>;

/// Each round's value, in rising order.
#[derive(Debug, Default)]
pub(crate) struct Samples(BTreeMap<(&'static str, What), Vec<f64>>);

impl Samples {
    pub(crate) fn add(&mut self, who: &'static str, figures: Figures) {
        for (what, value) in figures {
            let values = self.0.entry((who, what)).or_default();
            values.push(value);
            values.sort_by(f64::total_cmp);
        }
    }

    pub(crate) fn median(&self, who: &'static str, what: What) -> Option<f64> {
        let values = self.0.get(&(who, what))?;
        Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
    }

    pub(crate) fn range(&self, who: &'static str, what: What) -> Option<(f64, f64)> {
        let values = self.0.get(&(who, what))?;
        Some((*values.first()?, *values.last()?))
    }

    /// The one with the best median, and that median.
    pub(crate) fn best(
        &self,
        among: impl Iterator<Item = &'static str>,
        what: What,
    ) -> Option<(&'static str, f64)> {
        let medians = among.filter_map(|who| Some((who, self.median(who, what)?)));
        medians.max_by(|a, b| what.0.advantage(a.1, b.1).total_cmp(&1.0))
    }
}

/// The sizes of the sweep.
pub(crate) fn sizes() -> impl Iterator<Item = u64> {
    (0..=24).map(|power| 1 << power)
}

pub(crate) fn size_name(size: u64) -> String {
    let step = size.ilog2() / 10;
    format!(
        "{} {}",
        size >> (10 * step),
        ["B", "KiB", "MiB"][step as usize]
    )
}
