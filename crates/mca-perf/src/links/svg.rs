//! The host-by-host matrix of each network, as a picture.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::cluster::{End, Link};
use super::diagnosis::{Case, Kind, speed};
use super::report::Report;
use super::schedule::MOST_FOR_ALL_PAIRS;
use super::survey::Sample;

const MARGIN: usize = 24;
const LINE: usize = 18;
/// Text is monospaced, so that its width is known without the font.
const CHARACTER: usize = 8;
/// Matrices stand side by side up to this width.
const PAGE: usize = 1100;
const LEAST_PAGE: usize = 720;

const STYLE: &str = "\
text{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;font-size:12px;fill:#1f2933}
.title{font-size:17px;font-weight:bold}.strong{font-weight:bold}.quiet{fill:#5f6b7a}
.alarm{fill:#b42318;font-weight:bold}.end{text-anchor:end}.middle{text-anchor:middle}
.figure{font-size:11px;text-anchor:middle}.light{fill:#fff;font-weight:bold}
.page{fill:#fff}.untested{fill:#f1f3f6}.ok{fill:#b7e4d8}.fair{fill:#e3f3dc}
.slow{fill:#fdc35b}.mtu{fill:#7f5ad0}.unreachable{fill:#c9302c}
";

const LEGEND: [(&str, &str); 6] = [
    ("ok", "usual"),
    ("fair", "under 80%"),
    ("slow", "slow"),
    ("mtu", "MTU"),
    ("unreachable", "no connection"),
    ("untested", "not tested"),
];

type Point = (usize, usize);

#[derive(Default)]
struct Canvas(String);

impl Canvas {
    fn text(&mut self, class: &str, (x, y): Point, text: &str) {
        let text = escaped(text);
        let _ = writeln!(
            self.0,
            r#"<text class="{class}" x="{x}" y="{y}">{text}</text>"#
        );
    }

    /// Text that reads upwards from this point.
    fn upright(&mut self, class: &str, (x, y): Point, text: &str) {
        let text = escaped(text);
        let _ = writeln!(
            self.0,
            r#"<text class="{class}" transform="translate({x} {y}) rotate(-90)">{text}</text>"#
        );
    }

    /// `tip` shows under the pointer.
    fn rect(&mut self, class: &str, (x, y): Point, (width, height): Point, tip: &str) {
        let tip = escaped(tip);
        let _ = writeln!(
            self.0,
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="2"><title>{tip}</title></rect>"#
        );
    }
}

fn escaped(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

fn width(text: &str) -> usize {
    text.chars().count() * CHARACTER
}

/// A row, and the column of the same number.
struct Seat {
    label: String,
    is_blamed: bool,
}

struct Matrix<'a> {
    report: &'a Report<'a>,
    case: &'a Case<'a>,
    /// By host and port. A host that should be on the network has a seat with no port.
    seats: BTreeMap<(usize, Option<usize>), Seat>,
    cell: Point,
    /// Where the cells begin.
    corner: Point,
    has_upright_heads: bool,
}

impl<'a> Matrix<'a> {
    fn new(report: &'a Report<'a>, case: &'a Case<'a>) -> Self {
        let (cluster, usual) = (report.cluster, case.network.name(report.cluster));
        let problems = || {
            report
                .problems
                .iter()
                .filter(|it| it.network == Some(case.index))
        };
        let seat = |host: usize, nic: &str| Seat {
            label: match &cluster.hosts[host].name {
                name if nic == usual => name.clone(),
                name => format!("{name} {nic}"),
            },
            is_blamed: problems().any(|it| it.host == host && it.nic == nic),
        };
        let ends = &case.network.ends;
        let members = ends.iter().map(|&end| {
            (
                (end.host, Some(end.port)),
                seat(end.host, &cluster[end].name),
            )
        });
        let absent = problems().filter(|it| ends.iter().all(|end| end.host != it.host));
        let seats = BTreeMap::from_iter(
            members.chain(absent.map(|it| ((it.host, None), seat(it.host, &it.nic)))),
        );
        let cell = if ends.len() <= MOST_FOR_ALL_PAIRS {
            (74, 30)
        } else {
            (14, 14)
        };
        let label = seats
            .values()
            .map(|seat| width(&seat.label))
            .max()
            .unwrap_or(0);
        let has_upright_heads = label > cell.0;
        let heads = if has_upright_heads { label } else { LINE };
        let corner = (label + CHARACTER, 2 * LINE + heads + CHARACTER);
        Self {
            report,
            case,
            seats,
            cell,
            corner,
            has_upright_heads,
        }
    }

    fn size(&self) -> Point {
        let heading =
            width(&self.report.title(self.case)).max(width(&self.report.figures(self.case)));
        let count = self.seats.len();
        (
            heading.max(self.corner.0 + count * self.cell.0),
            self.corner.1 + count * self.cell.1,
        )
    }

    fn draw(&self, canvas: &mut Canvas, (x, y): Point) {
        canvas.text("strong", (x, y + 12), &self.report.title(self.case));
        canvas.text("quiet", (x, y + 12 + LINE), &self.report.figures(self.case));
        let ((left, top), (wide, high)) = ((x + self.corner.0, y + self.corner.1), self.cell);
        let count = self.seats.len();
        canvas.rect(
            "untested",
            (left, top),
            (count * wide - 2, count * high - 2),
            "not tested",
        );
        for (at, seat) in self.seats.values().enumerate() {
            let class = if seat.is_blamed { "alarm" } else { "" };
            let (across, down) = (left + at * wide + wide / 2, top + at * high + high / 2);
            canvas.text(&format!("end {class}"), (left - 6, down + 3), &seat.label);
            match self.has_upright_heads {
                true => canvas.upright(class, (across + 3, top - 6), &seat.label),
                false => canvas.text(&format!("middle {class}"), (across, top - 6), &seat.label),
            }
        }
        let places = BTreeMap::from_iter(self.seats.keys().copied().zip(0..));
        let place = |end: End| places[&(end.host, Some(end.port))];
        for (link, sample) in self.report.results.of(self.case.index) {
            let at = (left + place(link.to) * wide, top + place(link.from) * high);
            self.draw_cell(canvas, at, link, sample);
        }
    }

    fn draw_cell(&self, canvas: &mut Canvas, (x, y): Point, link: Link, sample: &Sample) {
        let (report, (wide, high)) = (self.report, self.cell);
        let figure = sample.rate().map(speed).unwrap_or_default();
        let is_fair = sample.rate() < report.median(self.case).map(|median| median / 5 * 4);
        let (class, ink, words) = match report.fault(link, sample) {
            None if is_fair => ("fair", "", &*figure),
            None => ("ok", "", &*figure),
            Some(Kind::Slow) => ("slow", "strong", &*figure),
            Some(Kind::Mtu) => ("mtu", "light", "MTU"),
            Some(Kind::Unreachable | Kind::OneWay) => ("unreachable", "light", "none"),
        };
        let [from, to] = [link.from, link.to].map(|end| report.cluster.host_name(end));
        canvas.rect(
            class,
            (x, y),
            (wide - 2, high - 2),
            &format!("{from} to {to}: {words}"),
        );
        if self.case.network.ends.len() <= MOST_FOR_ALL_PAIRS {
            canvas.text(
                &format!("figure {ink}"),
                (x + wide / 2 - 1, y + high / 2 + 3),
                words,
            );
        }
    }
}

pub(super) fn draw(report: &Report) -> String {
    let mut canvas = Canvas::default();
    let verdict = report.verdict();
    canvas.text("title", (MARGIN, MARGIN + 12), &verdict);
    canvas.text(
        "quiet",
        (MARGIN, MARGIN + 16 + LINE),
        "Each row sends to each column.",
    );

    let (mut x, mut y) = (MARGIN, MARGIN + 3 * LINE);
    let (mut right, mut bottom) = (LEAST_PAGE, y);
    for case in &report.cases {
        let matrix = Matrix::new(report, case);
        let (wide, high) = matrix.size();
        if x > MARGIN && x + wide > PAGE {
            (x, y) = (MARGIN, bottom + MARGIN);
        }
        matrix.draw(&mut canvas, (x, y));
        (right, bottom) = (right.max(x + wide), bottom.max(y + high));
        x += wide + 2 * MARGIN;
    }

    (x, y) = (MARGIN, bottom + MARGIN);
    for (class, meaning) in LEGEND {
        canvas.rect(class, (x, y - 11), (14, 14), meaning);
        canvas.text("quiet", (x + 20, y), meaning);
        x += width(meaning) + 36;
    }
    let indent = MARGIN + width("unreachable ");
    for (kind, finding) in report.findings() {
        y += LINE / 2;
        canvas.text("alarm", (MARGIN, y + LINE), kind.word());
        for line in wrapped(&finding, right - indent) {
            y += LINE;
            canvas.text("", (indent, y), &line);
        }
    }

    let (wide, high) = (right + MARGIN, y + MARGIN);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{wide}" height="{high}" viewBox="0 0 {wide} {high}" role="img">
<title>{verdict}</title>
<style>
{STYLE}</style>
<rect class="page" width="{wide}" height="{high}"/>
{}</svg>
"#,
        canvas.0
    )
}

fn wrapped(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if width(line) + CHARACTER + width(word) <= room => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
