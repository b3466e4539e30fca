//! The report, in Markdown.

use crate::Options;
use crate::contenders::Contender;
use crate::heats::{Figure, Heat, Target};
use crate::samples::{Samples, Verdict, geometric_mean, size_name};

pub(crate) fn markdown(options: &Options, all: &[Samples], failures: &[Contender]) -> String {
    let mut parts = vec![format!(
        "{}\n\nMedians of {} rounds, on CPUs {}. A ratio above 1 is in our favour.\n",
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
    let heading = ["", "Ours", "Best peer", "Ratio", "Target", "Floor"];
    parts.push(table(
        "Against the targets",
        &heading,
        all.iter().flat_map(headlines),
    ));
    parts.extend(all.iter().map(sweep));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// To three digits.
fn number(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

fn with_unit(figure: Figure, value: f64) -> String {
    let (scale, unit) = match value {
        _ if figure.pattern == "memory" => (1.0 / 1048576.0, "MiB"),
        ..1e-6 => (1e9, "ns"),
        ..1e-3 => (1e6, "µs"),
        _ => (1e3, "ms"),
    };
    format!("{} {unit}", number(value * scale))
}

fn ratio(ratio: f64, is_met: bool) -> String {
    let missed = if is_met { "" } else { " **missed**" };
    match ratio {
        ..0.1 => format!("{ratio:.3}×{missed}"),
        _ => format!("{ratio:.2}×{missed}"),
    }
}

fn name(heat: &Heat, Figure { pattern, size }: Figure) -> String {
    let ranks = match heat.ranks {
        2 => String::new(),
        ranks => format!(", {ranks} ranks"),
    };
    let size = match (pattern, size) {
        (_, 0) => String::new(),
        ("idle", _) => format!(", {size} neighbours"),
        _ => format!(", {}", size_name(size)),
    };
    format!("{pattern}{size}{ranks}")
}

fn row(label: String, figure: Figure, it: &Verdict, target: Target) -> Vec<String> {
    let (is_met, target) = match target {
        Target::Ratio(least) => (it.ratio >= least, ratio(least, true)),
        Target::AtMost(most) => (it.ours <= most, with_unit(figure, most)),
        Target::None => (true, String::new()),
    };
    vec![
        label,
        with_unit(figure, it.ours),
        format!("{} ({})", with_unit(figure, it.peer.1), it.peer.0),
        ratio(it.ratio, is_met),
        target,
        it.floor
            .map(|floor| with_unit(figure, floor))
            .unwrap_or_default(),
    ]
}

fn headlines(samples: &Samples) -> Vec<Vec<String>> {
    let (heat, ratios) = (&samples.heat, samples.ratios());
    let line = |prefix: &str, figure, target| {
        let label = format!("{}: {prefix}{}", heat.ours.name, name(heat, figure));
        Some(row(label, figure, &samples.verdict(figure)?, target))
    };
    let mut rows = Vec::new();
    if let Some(&(worst, _)) = ratios.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        let mean = geometric_mean(ratios.iter().map(|it| it.1));
        let (mean, target) = match heat.mean {
            Target::Ratio(least) => (ratio(mean, mean >= least), ratio(least, true)),
            _ => (ratio(mean, true), String::new()),
        };
        let label = format!("{}: mean of {}", heat.ours.name, heat.swept.join(", "));
        rows.push(
            [&label, "", "", &mean, &target, ""]
                .map(String::from)
                .into(),
        );
        rows.extend(line("the worst of those, ", worst, Target::Ratio(1.0)));
    }
    rows.extend((heat.headlines.iter()).filter_map(|&(figure, target)| line("", figure, target)));
    rows
}

fn sweep(samples: &Samples) -> String {
    let heat = &samples.heat;
    let rows = heat.sizes.iter().filter_map(|&size| {
        let cell = |&pattern| {
            let it = samples.verdict(Figure { pattern, size })?;
            let floor = it.floor.map(|floor| format!(" ({})", number(floor * 1e6)));
            let (ours, floor) = (number(it.ours * 1e6), floor.unwrap_or_default());
            let mark = if it.ratio < 1.0 { "**" } else { "" };
            Some(format!("{mark}{:.2}×{mark} {ours}{floor}", it.ratio))
        };
        let cells = Vec::from_iter(heat.swept.iter().map(cell));
        let has_any = cells.iter().any(Option::is_some);
        let cells = cells.into_iter().map(Option::unwrap_or_default);
        has_any.then(|| [size_name(size)].into_iter().chain(cells).collect())
    });
    let floor = if heat.floor.is_some() {
        " (and the floor's)"
    } else {
        ""
    };
    let patterns = heat.swept.join(", ");
    let title = format!(
        "{}, {patterns}: the ratio, and our µs{floor}",
        heat.ours.name
    );
    table(&title, &[&["Size"], heat.swept].concat(), rows)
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
