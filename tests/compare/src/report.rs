//! The report, in Markdown.

use crate::contenders::{self, Contender};
use crate::samples::{Metric, Samples, size_name};
use crate::targets::{SWEPT, Verdict, at_size};
use crate::{Group, Options};

pub(crate) fn markdown(
    options: &Options,
    samples: &Samples,
    verdicts: &[Verdict],
    failures: &[&Contender],
) -> String {
    let mut parts = vec![format!(
        "{}\n\nMedians of {} interleaved rounds, on CPUs {}. A ratio above 1 is in our favour.\n",
        options.about,
        options.rounds,
        options.cpus.join(" and ")
    )];
    if !options.mca.is_empty() {
        parts.push(format!(
            "Not the default parameters: `{}`.\n",
            options.mca.join(" ")
        ));
    }
    if !failures.is_empty() {
        let names: Vec<_> = failures.iter().map(|it| it.name).collect();
        parts.push(format!("Failed to run: {}.\n", names.join("; ")));
    }
    parts.extend([targets(verdicts), spreads(samples)]);
    let swept = [Metric::Latency, Metric::Bandwidth];
    parts.extend(SWEPT.map(|(group, who)| sweep(samples, group, who, &swept)));
    parts.push(sweep(
        samples,
        Group::Coll,
        contenders::SHM,
        &Metric::COLLECTIVES,
    ));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn ratio(advantage: f64, target: f64) -> String {
    let missed = if advantage < target {
        " **missed**"
    } else {
        ""
    };
    format!("{advantage:.2}×{missed}")
}

fn targets(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().map(|it| {
        let floor = |floor| {
            let advantage = it.metric.advantage(it.ours, floor);
            format!("{} ({advantage:.2}×)", it.metric.with_unit(floor))
        };
        vec![
            it.name.clone(),
            it.metric.with_unit(it.ours),
            format!("{} ({})", it.metric.with_unit(it.rival.1), it.rival.0),
            ratio(it.advantage, it.target),
            format!("{:.2}×", it.target),
            it.floor.map(floor).unwrap_or_default(),
        ]
    });
    table(
        "Against the targets",
        &["", "Ours", "Best peer", "Ratio", "Target", "Floor"],
        rows,
    )
}

fn spreads(samples: &Samples) -> String {
    let rows = contenders::ALL.iter().filter_map(|contender| {
        let cell = |metric: Metric| {
            let (least, most) = samples.range(contender.name, (metric, None))?;
            let median = samples.median(contender.name, (metric, None))?;
            let [median, least, most] = [median, least, most].map(|it| metric.number(it));
            Some(format!("{median} ({least}–{most})"))
        };
        let cells = Metric::SUMMARY.map(cell);
        let ran = cells.iter().any(Option::is_some);
        let name = [contender.name.to_owned()].into_iter();
        ran.then(|| name.chain(cells.map(Option::unwrap_or_default)).collect())
    });
    let heading = [
        "",
        "Latency, µs",
        "Rate, M/s",
        "Bandwidth, GB/s",
        "Start-up, ms",
    ];
    table("Median (least–most) of everyone", &heading, rows)
}

fn sweep(samples: &Samples, group: Group, who: &'static str, metrics: &[Metric]) -> String {
    let rows = (0..=26).map(|power| 1 << power).filter_map(|size| {
        let mut row = vec![size_name(size)];
        for &metric in metrics {
            let what = (metric, Some(size));
            let ours = samples.median(who, what)?;
            let (rival, theirs) = samples.best(contenders::peers(group), what)?;
            row.extend([
                metric.number(ours),
                format!(
                    "{} ({})",
                    metric.number(theirs),
                    rival.trim_start_matches("Open MPI ")
                ),
                ratio(metric.advantage(ours, theirs), at_size(metric, size)),
            ]);
        }
        Some(row)
    });
    let names = Vec::from_iter(
        metrics
            .iter()
            .map(|it| format!("{}, {}", it.describe().1, it.describe().2)),
    );
    let columns = names.iter().flat_map(|name| [name, "Best peer", "Ratio"]);
    table(
        &format!("{who} by size"),
        &Vec::from_iter(["Size"].into_iter().chain(columns)),
        rows,
    )
}

/// Padded, so that it reads well in a terminal too. Empty without rows.
fn table(title: &str, heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading = heading.iter().map(|&it| it.to_owned()).collect();
    let mut rows: Vec<Vec<String>> = [heading].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!(" {cell:width$} |"));
        format!("|{}\n", cells.collect::<String>())
    });
    format!("### {title}\n\n{}", lines.collect::<String>())
}
