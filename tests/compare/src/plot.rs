//! The sweeps as a picture: each pattern's ratio by size, on logarithmic axes.

use crate::samples::{Samples, size_name};

/// The room for one sweep, and the part of it inside the axes.
const PANEL: (f64, f64) = (460.0, 310.0);
const AXES: (f64, f64) = (380.0, 220.0);
/// They stay apart for colour-blind readers.
const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];
const GRID: &str = "#dddddd";

pub(crate) fn svg(all: &[Samples]) -> String {
    let panels = Vec::from_iter(all.iter().filter_map(panel));
    let (width, height) = (2.0 * PANEL.0, panels.len().div_ceil(2) as f64 * PANEL.1);
    let mut body = String::new();
    for (at, panel) in panels.iter().enumerate() {
        let (left, top) = (
            55.0 + PANEL.0 * (at % 2) as f64,
            36.0 + PANEL.1 * (at / 2) as f64,
        );
        body += &format!("<g transform=\"translate({left} {top})\">\n{panel}</g>\n");
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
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

fn panel(samples: &Samples) -> Option<String> {
    let (heat, ratios) = (&samples.heat, samples.ratios());
    let powers = || ratios.iter().map(|it| it.1.log2());
    let low = powers().reduce(f64::min)?.floor().min(-1.0);
    let high = powers().reduce(f64::max)?.ceil().max(1.0);
    let [least, most] = [heat.sizes.first()?, heat.sizes.last()?].map(|it| it.ilog2());
    let x =
        |size: u64| AXES.0 * ((size as f64).log2() - f64::from(least)) / f64::from(most - least);
    let y = |power: f64| AXES.1 * (high - power) / (high - low);

    let title = format!("{}: times faster than Open MPI's best path", heat.ours.name);
    let mut body = text(
        (0.0, -14.0),
        "font-weight=\"bold\" font-size=\"14\"",
        &title,
    );
    for power in low as i32..=high as i32 {
        let (y, colour) = (y(power.into()), if power == 0 { "black" } else { GRID });
        body += &line(&[(0.0, y), (AXES.0, y)], colour, 1.0);
        body += &text(
            (-6.0, y + 4.0),
            "text-anchor=\"end\"",
            &format!("{}×", 2f64.powi(power)),
        );
    }
    for size in (least..=most).step_by(4).map(|power| 1 << power) {
        body += &line(&[(x(size), 0.0), (x(size), AXES.1)], GRID, 1.0);
        body += &text(
            (x(size), AXES.1 + 16.0),
            "text-anchor=\"middle\"",
            &size_name(size),
        );
    }
    for (at, (pattern, colour)) in heat.swept.iter().zip(COLOURS).enumerate() {
        let own = ratios.iter().filter(|it| it.0.pattern == *pattern);
        let points = Vec::from_iter(own.map(|(it, ratio)| (x(it.size), y(ratio.log2()))));
        let (left, top) = (100.0 * at as f64, AXES.1 + 34.0);
        body += &line(&points, colour, 2.0);
        body += &line(&[(left, top), (left + 16.0, top)], colour, 2.0);
        body += &text((left + 21.0, top + 4.0), "", pattern);
    }
    Some(body)
}
