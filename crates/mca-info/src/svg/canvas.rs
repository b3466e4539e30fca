//! The few SVG elements that a plan is drawn with.

use std::fmt::Write as _;

use crate::output::printable;
use crate::words::shortened;

/// Text is monospaced, so that its width is known without the font.
const CHARACTER_WIDTH: f32 = 7.3;

const STYLE: &str = "\
text{font:12px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1f2933}
.title{font-size:17px;font-weight:bold}.strong{font-weight:bold}.quiet{fill:#5f6b7a}
.small{font-size:10px;fill:#5f6b7a}.alarm{fill:#b42318}.caution{fill:#a15c00}.end{text-anchor:end}
.page{fill:#fff}.package{fill:#eef1f5;stroke:#c5ccd6}.numa{fill:#fff;stroke:#d5dae1}
.switch{fill:#f6f3fc;stroke:#c4b5e6}.bridge{fill:#f8f9fb;stroke:#dde1e7}
.rank{fill:#e3effd;stroke:#5b93d6}.roaming{fill:#f3f8fe;stroke:#5b93d6;stroke-dasharray:3 2}
.far-rank{fill:#fff3df;stroke:#e08a00}
.nic{fill:#dcf3ef;stroke:#1d8f7f}.idle{fill:#fff;stroke:#b4bcc7}
.down{fill:#fdecea;stroke:#d92d20;stroke-dasharray:4 2}.gpu{fill:#ebe3fb;stroke:#7f5ad0}
.load{fill:#1d8f7f}.track{fill:#fff;stroke:#9fd3ca}
path{fill:none;stroke-width:2}.near{stroke:#3b7bc8}.feed{stroke:#7f5ad0}
.far{stroke:#e08a00;stroke-dasharray:7 4}.lane{stroke:#9dbde4;stroke-width:1}
";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rect {
    pub(super) x: u32,
    pub(super) y: u32,
    pub(super) width: u32,
    pub(super) height: u32,
}

pub(super) type Point = (u32, u32);

impl Rect {
    pub(super) fn new(x: u32, y: u32, width: u32, height: u32) -> Self {
        Self {
            x,
            y,
            width,
            height,
        }
    }

    pub(super) fn left(self) -> Point {
        (self.x, self.y + self.height / 2)
    }

    pub(super) fn right(self) -> Point {
        (self.x + self.width, self.y + self.height / 2)
    }
}

/// One layer of a picture.
#[derive(Default)]
pub(super) struct Canvas(String);

impl Canvas {
    /// A rounded box. `tip` shows under the pointer, and holds what the labels had no room for.
    pub(super) fn rect(&mut self, class: &str, rect: Rect, tip: &str) {
        let Rect {
            x,
            y,
            width,
            height,
        } = rect;
        let radius = (height / 5).min(8);
        let _ = write!(
            self.0,
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}""#
        );
        let _ = match tip {
            "" => writeln!(self.0, "/>"),
            tip => writeln!(self.0, "><title>{}</title></rect>", escaped(tip)),
        };
    }

    /// Text centred on the height `y`, cut to `room`. Returns about how wide it is.
    pub(super) fn text(&mut self, class: &str, (x, y): Point, room: u32, text: &str) -> u32 {
        let text = shortened(&printable(text), (room as f32 / CHARACTER_WIDTH) as usize);
        if !text.is_empty() {
            let (y, text) = (y + 4, escaped(&text));
            let _ = writeln!(
                self.0,
                r#"<text class="{class}" x="{x}" y="{y}">{text}</text>"#
            );
        }
        (text.chars().count() as f32 * CHARACTER_WIDTH) as u32
    }

    /// A line that leaves and arrives level, and climbs or falls along the vertical at `track`.
    pub(super) fn elbow(&mut self, class: &str, (x1, y1): Point, track: u32, (x2, y2): Point) {
        const BEND: u32 = 6;
        let towards = |from: u32, to: u32| if to > from { from + BEND } else { from - BEND };
        let (before, after) = (towards(track, x1), towards(track, x2));
        let (start, end) = (towards(y1, y2), towards(y2, y1));
        let _ = writeln!(
            self.0,
            r#"<path class="{class}" d="M{x1} {y1}H{before}Q{track} {y1} {track} {start}V{end}Q{track} {y2} {after} {y2}H{x2}"/>"#
        );
    }

    /// A curve that leaves and arrives level.
    pub(super) fn curve(&mut self, class: &str, (x1, y1): Point, (x2, y2): Point) {
        let middle = (x1 + x2) / 2;
        let _ = writeln!(
            self.0,
            r#"<path class="{class}" d="M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"/>"#
        );
    }
}

/// A whole file, with these layers from the bottom up.
pub(super) fn document(title: &str, width: u32, height: u32, layers: &[&Canvas]) -> String {
    let layers: String = layers.iter().map(|layer| layer.0.as_str()).collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>{}</title>
<style>
{STYLE}</style>
<rect class="page" width="{width}" height="{height}"/>
{layers}</svg>
"#,
        escaped(title)
    )
}

fn escaped(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}
