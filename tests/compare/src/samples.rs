//! What a heat has measured, and the ratios that follow.

use crate::heats::{Figure, Heat};

#[derive(Debug)]
pub(crate) struct Samples {
    pub(crate) heat: Heat,
    /// In the order of the rounds.
    values: Vec<(&'static str, Figure, f64)>,
}

/// Ours beside the best peer.
#[derive(Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) ours: f64,
    pub(crate) peer: (&'static str, f64),
    pub(crate) floor: Option<f64>,
    /// The median of the rounds' own ratios, since the machine changes from one round to the next.
    pub(crate) ratio: f64,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let low = values.get(values.len().checked_sub(1)? / 2)?;
    Some(low.midpoint(values[values.len() / 2]))
}

impl Samples {
    pub(crate) fn new(heat: Heat) -> Self {
        let values = Vec::new();
        Self { heat, values }
    }

    pub(crate) fn add(&mut self, who: &'static str, figure: Figure, value: f64) {
        self.values.push((who, figure, value));
    }

    fn of(&self, who: &str, figure: Figure) -> impl Iterator<Item = f64> {
        let own = self
            .values
            .iter()
            .filter(move |it| it.0 == who && it.1 == figure);
        own.map(|it| it.2)
    }

    pub(crate) fn verdict(&self, figure: Figure) -> Option<Verdict> {
        let (heat, ours) = (&self.heat, || self.of(self.heat.ours.name, figure));
        let ratios = heat.peers.iter().filter_map(|peer| {
            let pairs = self.of(peer.name, figure).zip(ours());
            Some((
                peer.name,
                median(pairs.map(|(theirs, ours)| theirs / ours))?,
            ))
        });
        let (peer, ratio) = ratios.min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Verdict {
            ours: median(ours())?,
            peer: (peer, median(self.of(peer, figure))?),
            floor: heat
                .floor
                .and_then(|floor| median(self.of(floor.name, figure))),
            ratio,
        })
    }

    /// The ratio at each figure of the sweep.
    pub(crate) fn ratios(&self) -> Vec<(Figure, f64)> {
        let ratio = |figure| Some((figure, self.verdict(figure)?.ratio));
        self.heat.sweep().filter_map(ratio).collect()
    }
}

pub(crate) fn geometric_mean(ratios: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = ratios.fold((0.0, 0.0), |(sum, count), it| (sum + it.ln(), count + 1.0));
    (sum / count).exp()
}

pub(crate) fn size_name(size: u64) -> String {
    let step = size.max(1).ilog2() / 10;
    let unit = ["B", "KiB", "MiB"][step as usize];
    format!("{} {unit}", size >> (10 * step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heats::{self, Group};

    #[test]
    fn a_figure_is_judged_round_by_round_against_its_best_peer() {
        let mut samples = Samples::new(heats::of(Group::Tcp).remove(0));
        let figure = samples.heat.headlines[0].0;
        let rounds = [
            ("tcp", [1.0, 8.0, 2.0]),
            ("ob1/tcp", [3.0, 4.0, 6.0]),
            ("ucx/tcp", [2.0, 16.0, 8.0]),
            ("socket", [1.0, 1.0, 1.0]),
        ];
        for (who, values) in rounds {
            values
                .into_iter()
                .for_each(|value| samples.add(who, figure, value));
        }
        let expected = Verdict {
            ours: 2.0,
            peer: ("ucx/tcp", 8.0),
            floor: Some(1.0),
            ratio: 2.0,
        };
        assert_eq!(samples.verdict(figure), Some(expected));
        assert_eq!(samples.ratios(), [(figure, 2.0)]);
        assert!((geometric_mean([0.5, 8.0].into_iter()) - 2.0).abs() < 1e-9);
    }
}
