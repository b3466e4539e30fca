//! The report as a picture: a bar for each target, and the sweeps on logarithmic axes.

use crate::contenders;
use crate::samples::{Metric, Samples, size_name, sizes};
use crate::targets::{SWEPT, Verdict};

const WIDTH: f64 = 920.0;
const ROW: f64 = 22.0;
/// The room for one sweep, and the part of it inside the axes.
const PANEL: (f64, f64) = (450.0, 300.0);
const AXES: (f64, f64) = (370.0, 220.0);
/// Ours first. They stay apart for colour-blind readers.
const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];
const MISSED: &str = "#d55e00";
const GRID: &str = "#dddddd";

pub(crate) fn svg(samples: &Samples, verdicts: &[Verdict]) -> String {
    let mut body = bars(verdicts);
    let mut height = 60.0 + ROW * verdicts.len() as f64;
    for (group, who) in SWEPT {
        let names: Vec<_> = [who].into_iter().chain(contenders::peers(group)).collect();
        let mut drawn = false;
        for (left, metric) in [(70.0, Metric::Latency), (70.0 + PANEL.0, Metric::Bandwidth)] {
            if let Some(panel) = curves(samples, &names, metric) {
                let top = height + 36.0;
                body += &format!("<g transform=\"translate({left} {top})\">\n{panel}</g>\n");
                drawn = true;
            }
        }
        height += if drawn { PANEL.1 } else { 0.0 };
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    )
}

fn text((x, y): (f64, f64), style: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{words}</text>\n")
}

fn line(points: &[(f64, f64)], colour: &str, width: f64) -> String {
    let points: Vec<_> = points
        .iter()
        .map(|(x, y)| format!("{x:.1},{y:.1}"))
        .collect();
    let points = points.join(" ");
    format!(
        "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"{width}\"/>\n"
    )
}

const TITLE: &str = "font-weight=\"bold\" font-size=\"14\"";
const RIGHT: &str = "text-anchor=\"end\"";

fn bars(verdicts: &[Verdict]) -> String {
    let x = |ratio: f64| 380.0 + 80.0 * ratio.clamp(0.25, 48.0).log2();
    let title = "Times better than the best peer (logarithmic; the tick is the target)";
    let mut body = text((20.0, 26.0), TITLE, title);
    for (row, verdict) in verdicts.iter().enumerate() {
        let y = 50.0 + ROW * row as f64;
        let (end, target) = (x(verdict.advantage), x(verdict.target));
        let colour = if verdict.advantage < verdict.target {
            MISSED
        } else {
            COLOURS[0]
        };
        body += &text((210.0, y + 4.0), RIGHT, &verdict.name);
        body += &line(&[(220.0, y), (x(1.0), y)], GRID, 1.0);
        body += &line(&[(x(1.0), y), (end, y)], colour, 12.0);
        body += &line(&[(target, y - 9.0), (target, y + 9.0)], "black", 1.5);
        let label = (end.max(target).max(x(1.0)) + 6.0, y + 4.0);
        body += &text(label, "", &format!("{:.2}×", verdict.advantage));
    }
    body + &line(
        &[(x(1.0), 38.0), (x(1.0), 40.0 + ROW * verdicts.len() as f64)],
        "grey",
        1.0,
    )
}

fn curves(samples: &Samples, names: &[&'static str], metric: Metric) -> Option<String> {
    let (_, what, unit, scale) = metric.describe();
    let curve = |who| -> Vec<(u64, f64)> {
        let point = |size| {
            Some((
                size,
                (samples.median(who, (metric, Some(size)))? / scale).log10(),
            ))
        };
        sizes().filter_map(point).collect()
    };
    let curves = names
        .iter()
        .zip(COLOURS)
        .map(|(&who, colour)| (who, colour, curve(who)));
    let curves: Vec<_> = curves.filter(|it| !it.2.is_empty()).collect();
    let exponents = || curves.iter().flat_map(|it| &it.2).map(|point| point.1);
    let low = exponents().reduce(f64::min)?.floor();
    let high = exponents().reduce(f64::max)?.floor() + 1.0;
    let x = |size: u64| AXES.0 * f64::from(size.ilog2()) / 24.0;
    let y = |exponent: f64| AXES.1 * (high - exponent) / (high - low);

    let transport = names[0].trim_start_matches("mca ");
    let mut body = text((0.0, -12.0), TITLE, &format!("{transport} {what}, {unit}"));
    for exponent in low as i32..=high as i32 {
        let y = y(exponent.into());
        body += &line(&[(0.0, y), (AXES.0, y)], GRID, 1.0);
        let decimals = (-exponent).max(0) as usize;
        body += &text(
            (-6.0, y + 4.0),
            RIGHT,
            &format!("{:.decimals$}", 10f64.powi(exponent)),
        );
    }
    for size in sizes().step_by(4) {
        body += &line(&[(x(size), 0.0), (x(size), AXES.1)], GRID, 1.0);
        body += &text(
            (x(size), AXES.1 + 16.0),
            "text-anchor=\"middle\"",
            &size_name(size),
        );
    }
    // Both metrics rise with size: latency leaves the top left free, and bandwidth the bottom right.
    let legend = if metric == Metric::Latency {
        (10.0, 14.0)
    } else {
        (220.0, AXES.1 - 62.0)
    };
    for (index, (who, colour, curve)) in curves.iter().enumerate().rev() {
        let width = if *who == names[0] { 3.0 } else { 1.5 };
        let points: Vec<_> = curve
            .iter()
            .map(|&(size, value)| (x(size), y(value)))
            .collect();
        let (left, top) = (legend.0, legend.1 + 16.0 * index as f64);
        body += &line(&points, colour, width);
        body += &line(&[(left, top), (left + 20.0, top)], colour, width);
        body += &text((left + 26.0, top + 4.0), "", who);
    }
    Some(body)
}
