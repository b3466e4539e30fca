//! Draws a plan: ranks on the left, their NICs in the middle and GPUs on the right, inside the
//! packages, NUMA nodes and PCI switches that hold them.
//!
//! Devices are stacked, so a large machine makes a taller picture and never smaller text.

mod canvas;
mod sections;

use std::collections::{BTreeSet, HashMap};

use mca_core::machine::{Domain, Gpu, Machine, Nic, PciAddress};

use crate::words::{self, count};
use canvas::{Canvas, Point, Rect};
pub(crate) use sections::Path;
use sections::{Branch, Bundle, Section};

const WIDTH: u32 = 1100;
/// The height of a rank's or a device's box, and the distance from one box to the next.
const BOX: u32 = 24;
const ROW: u32 = 29;
const TITLE: u32 = 26;
const PADDING: u32 = 8;

const PACKAGE_X: u32 = 16;
const SECTION_X: u32 = PACKAGE_X + PADDING;
const RANK_X: u32 = SECTION_X + PADDING;
const RANK_WIDTH: u32 = 270;
const BRANCH_X: u32 = 376;
const NIC_X: u32 = BRANCH_X + PADDING;
const NIC_WIDTH: u32 = 372;
const GPU_X: u32 = 800;
const GPU_WIDTH: u32 = WIDTH - RANK_X - PADDING - GPU_X;

/// The picture of `paths`, one for each local rank.
pub(crate) fn draw(machine: &Machine, paths: &[Path], title: &str, subtitle: &str) -> String {
    let sections = sections::sections(machine, paths);
    let mut picture = Picture {
        paths,
        ..Picture::default()
    };
    for path in paths {
        *picture.loads.entry(&path.nic).or_default() += 1;
    }
    picture.boxes.text("title", (PACKAGE_X, 26), 740, title);
    picture
        .boxes
        .text("quiet", (PACKAGE_X, 48), WIDTH - 2 * PACKAGE_X, subtitle);

    let mut y = 66;
    for sections in sections.chunk_by(|a, b| a.package == b.package) {
        y = picture.package(sections, y) + PADDING + 2;
    }
    picture.connect();
    picture.legend(y + 12);
    let Picture {
        packages,
        nodes,
        branches,
        lanes,
        lines,
        boxes,
        ..
    } = &picture;
    canvas::document(
        title,
        WIDTH,
        y + 36,
        &[packages, nodes, branches, lanes, lines, boxes],
    )
}

/// The methods that draw from a height `y` downwards return the height at which they end.
#[derive(Default)]
struct Picture<'a> {
    paths: &'a [Path],
    loads: HashMap<&'a str, usize>,
    nic_boxes: HashMap<&'a str, Rect>,
    gpu_boxes: HashMap<PciAddress, Rect>,
    /// Each with the ports that it is joined to, its own NIC first.
    rank_boxes: Vec<(&'a Path, Vec<&'a str>, Rect)>,
    packages: Canvas,
    nodes: Canvas,
    branches: Canvas,
    lanes: Canvas,
    lines: Canvas,
    boxes: Canvas,
}

impl<'a> Picture<'a> {
    fn package(&mut self, sections: &[Section<'a>], top: u32) -> u32 {
        match sections[0].package {
            Some(package) => self.domain_title("Package", package, SECTION_X + 2, top),
            None => self.plain_title("Whole machine", SECTION_X + 2, top),
        }
        let mut y = top + TITLE;
        for section in sections {
            y = self.section(section, y) + PADDING;
        }
        let frame = Rect::new(PACKAGE_X, top, WIDTH - 2 * PACKAGE_X, y - top);
        self.packages.rect("package", frame, "");
        y
    }

    fn section(&mut self, section: &Section<'a>, top: u32) -> u32 {
        match section.numa {
            Some(node) => self.domain_title("NUMA", node, RANK_X, top),
            None => self.plain_title("No single NUMA node", RANK_X, top),
        }
        let mut y = top + PADDING;
        for branch in &section.branches {
            y = self.branch(branch, y) + PADDING;
        }
        let ranks_end = top + TITLE + section.bundles.len() as u32 * ROW;
        let bottom = y.max(ranks_end + 2);
        self.bundles(&section.bundles, top + TITLE, bottom - 2);
        let frame = Rect::new(SECTION_X, top, WIDTH - 2 * SECTION_X, bottom - top);
        self.nodes.rect("numa", frame, "");
        bottom
    }

    fn plain_title(&mut self, title: &str, x: u32, top: u32) {
        self.boxes
            .text("strong", (x, top + TITLE / 2 + 1), RANK_WIDTH, title);
    }

    fn domain_title(&mut self, kind: &str, domain: &Domain, x: u32, top: u32) {
        let y = top + TITLE / 2 + 1;
        let name = format!("{kind} {}", domain.id);
        let taken = self.boxes.text("strong", (x, y), RANK_WIDTH, &name) + 10;
        let cpus = format!("CPUs {}", domain.cpus);
        self.boxes
            .text("quiet", (x + taken, y), RANK_WIDTH - taken, &cpus);
    }

    fn branch(&mut self, branch: &Branch<'a>, top: u32) -> u32 {
        let (class, title) = match branch.bridges {
            [] => ("bridge", "no PCI position".to_owned()),
            [host] => ("bridge", format!("host bridge {host}")),
            [.., switch] => ("switch", format!("PCI switch {switch}")),
        };
        self.boxes
            .text("small", (NIC_X, top + 10), NIC_WIDTH, &title);
        let first_row = top + 20;
        let row = |index: usize| first_row + index as u32 * ROW;
        for (index, nic) in branch.nics.iter().enumerate() {
            self.nic(nic, Rect::new(NIC_X, row(index), NIC_WIDTH, BOX));
        }
        for (index, gpu) in branch.gpus.iter().enumerate() {
            self.gpu(gpu, Rect::new(GPU_X, row(index), GPU_WIDTH, BOX));
        }
        // Other ports fill the NICs' column where it is free, else go beneath the GPUs.
        let (x, room, across, first) = match branch.nics.len() {
            0 => (NIC_X, NIC_WIDTH, 2, 0),
            _ if branch.others.len() == 1 => (GPU_X, GPU_WIDTH, 1, branch.gpus.len()),
            _ => (GPU_X, GPU_WIDTH, 2, branch.gpus.len()),
        };
        let step = (room + 4) / across as u32;
        for (index, nic) in branch.others.iter().enumerate() {
            let x = x + (index % across) as u32 * step;
            self.other_nic(
                nic,
                Rect::new(x, row(first + index / across), step - 4, BOX),
            );
        }
        let rows = first + branch.others.len().div_ceil(across);
        let bottom = row(rows.max(branch.nics.len()).max(branch.gpus.len())) + 2;
        let frame = Rect::new(BRANCH_X, top, WIDTH - RANK_X - BRANCH_X, bottom - top);
        self.branches.rect(class, frame, "");
        bottom
    }

    fn nic(&mut self, nic: &'a Nic, rect: Rect) {
        const BAR: u32 = 36;
        const STATUS: u32 = 112;
        self.nic_boxes.insert(&nic.name, rect);
        let load = self.loads.get(nic.name.as_str()).copied().unwrap_or(0);
        let is_lane = self.paths.iter().any(|path| path.lanes.contains(&nic.name));
        let (class, status_class, status) = match words::trouble(nic) {
            Some(trouble) => ("down", "end strong alarm", trouble.to_owned()),
            None if load > 0 => ("nic", "end", count(load, "rank")),
            None if is_lane => ("nic", "end quiet", "extra lane".to_owned()),
            None => ("idle", "end quiet", "idle".to_owned()),
        };
        self.boxes.rect(class, rect, &describe(nic));
        let (end, y) = rect.right();
        let room = NIC_WIDTH - STATUS - PADDING;
        let taken = self
            .boxes
            .text("strong", (rect.x + PADDING, y), room - 8, &nic.name)
            + 8;
        let kind = format!("{} {}", nic.fabric, words::speed(nic.bandwidth));
        self.boxes.text(
            "quiet",
            (rect.x + PADDING + taken, y),
            room - taken,
            kind.trim(),
        );
        let mut end = end - PADDING;
        if load > 0 {
            let most = self.loads.values().copied().max().unwrap_or(load);
            let filled = (BAR as usize * load).div_ceil(most) as u32;
            self.boxes
                .rect("track", Rect::new(end - BAR, y - 4, BAR, 8), "");
            self.boxes
                .rect("load", Rect::new(end - BAR, y - 4, filled, 8), "");
            end -= BAR + 6;
        }
        self.boxes.text(status_class, (end, y), STATUS, &status);
    }

    fn other_nic(&mut self, nic: &Nic, rect: Rect) {
        let (class, note_class, note) = match words::trouble(nic) {
            Some(_) => ("down", "end small alarm", "down".to_owned()),
            None => ("idle", "end small", nic.fabric.to_string()),
        };
        self.boxes.rect(class, rect, &describe(nic));
        let (end, y) = rect.right();
        let room = rect.width - 2 * PADDING;
        let taken = self
            .boxes
            .text("quiet", (rect.x + PADDING, y), room, &nic.name);
        if taken + 6 * (note.len() as u32 + 1) <= room {
            self.boxes.text(note_class, (end - PADDING, y), room, &note);
        }
    }

    fn gpu(&mut self, gpu: &Gpu, rect: Rect) {
        let pci = gpu.location.pci;
        self.gpu_boxes.extend(pci.map(|pci| (pci, rect)));
        let works_here = |rank: &usize| pci.is_some() && self.paths[*rank].gpu == pci;
        let ranks: Vec<usize> = (0..self.paths.len()).filter(works_here).collect();
        let name = format!("GPU {}", pci.map(|pci| pci.to_string()).unwrap_or_default());
        let note = if ranks.is_empty() {
            gpu.name.clone()
        } else {
            ranks_label(&ranks)
        };
        self.boxes
            .rect("gpu", rect, &format!("{name}, {}", gpu.name));
        self.labels(rect, &name, &note);
    }

    /// Puts each bundle level with its NIC where it can, so that most paths are straight.
    fn bundles(&mut self, bundles: &[Bundle<'a>], top: u32, bottom: u32) {
        let level = |bundle: &Bundle<'_>| {
            let nic = self.nic_boxes.get(bundle.path.nic.as_str());
            nic.map_or(bottom, |nic| nic.y)
        };
        let mut bundles: Vec<_> = bundles
            .iter()
            .map(|bundle| (level(bundle), bundle))
            .collect();
        bundles.sort_by_key(|&(level, _)| level);
        let mut free = top;
        for (index, &(level, bundle)) in bundles.iter().enumerate() {
            let lowest = bottom - (bundles.len() - index) as u32 * ROW;
            let rect = Rect::new(RANK_X, level.clamp(free, lowest), RANK_WIDTH, BOX);
            free = rect.y + ROW;
            let (cpus, binding) = (&bundle.cpus, words::binding(&bundle.cpus));
            let ranks = ranks_label(&bundle.ranks);
            let class = if bundle.path.far {
                "far-rank"
            } else if bundle.roams {
                "roaming"
            } else {
                "rank"
            };
            self.boxes.rect(
                class,
                rect,
                &format!("{ranks}, {binding}, by {}", bundle.path.nic),
            );
            let fits = ranks.len() + binding.len() < 34;
            let note = if fits || cpus.is_empty() {
                binding
            } else {
                count(cpus.len(), "CPU")
            };
            self.labels(rect, &ranks, &note);
            // An extra lane to a NIC that has ranks of its own would only hide their paths.
            let lanes = bundle
                .ranks
                .iter()
                .flat_map(|&rank| &self.paths[rank].lanes);
            let lanes = lanes
                .map(String::as_str)
                .filter(|port| !self.loads.contains_key(port));
            let ports = [vec![&*bundle.path.nic], words::in_order(lanes)].concat();
            self.rank_boxes.push((bundle.path, ports, rect));
        }
    }

    /// A name at the left of a box, and a note in what room is left at its right.
    fn labels(&mut self, rect: Rect, name: &str, note: &str) {
        let (end, y) = rect.right();
        let room = rect.width - 2 * PADDING;
        let taken = self
            .boxes
            .text("strong", (rect.x + PADDING, y), room - 70, name);
        self.boxes
            .text("end quiet", (end - PADDING, y), room - taken - 6, note);
    }

    fn connect(&mut self) {
        let (mut to_ranks, mut to_gpus) = (Vec::new(), Vec::new());
        for (path, ports, rank) in &self.rank_boxes {
            let gpu = path.gpu.and_then(|gpu| self.gpu_boxes.get(&gpu));
            for (index, port) in ports.iter().enumerate() {
                let Some(nic) = self.nic_boxes.get(port) else {
                    continue;
                };
                let (of_rank, of_gpu) = match index {
                    0 => (
                        if path.far { "far" } else { "near" },
                        if path.far_from_gpu { "far" } else { "feed" },
                    ),
                    _ => ("lane", "lane"),
                };
                to_ranks.push((of_rank, nic.left(), rank.right()));
                to_gpus.extend(gpu.map(|gpu| (of_gpu, nic.right(), gpu.left())));
            }
        }
        self.wire(&to_ranks, RANK_X + RANK_WIDTH, BRANCH_X);
        self.wire(&to_gpus, NIC_X + NIC_WIDTH, GPU_X);
    }

    /// Draws lines from NICs across the gap from `left` to `right`. The long ones of one NIC share a
    /// vertical track, where slanting curves would make a knot.
    fn wire(&mut self, lines: &[(&str, Point, Point)], left: u32, right: u32) {
        let long = lines.iter().filter(|&&(_, nic, end)| is_long(nic, end));
        let tracks: BTreeSet<Point> = long.map(|&(_, nic, _)| nic).collect();
        for &(class, nic, end) in lines {
            let layer = if class == "lane" {
                &mut self.lanes
            } else {
                &mut self.lines
            };
            if is_long(nic, end) {
                let place = tracks.range(nic..).count() as u32;
                let track = left + 6 + (right - left - 12) * place / (tracks.len() as u32 + 1);
                layer.elbow(class, nic, track, end);
            } else {
                layer.curve(class, nic, end);
            }
        }
    }

    fn legend(&mut self, y: u32) {
        let mut x = PACKAGE_X;
        for (class, meaning) in [
            ("near", "rank to NIC"),
            ("feed", "GPU to NIC"),
            ("lane", "extra lane only"),
            ("far", "far: another NUMA node"),
            ("nic", "in use"),
            ("idle", "idle"),
            ("down", "down"),
            ("roaming", "bound more widely"),
        ] {
            match class {
                "nic" | "idle" | "down" | "roaming" => {
                    self.boxes.rect(class, Rect::new(x, y - 7, 26, 14), "")
                }
                _ => self.boxes.curve(class, (x, y), (x + 26, y)),
            }
            x += 50 + self.boxes.text("quiet", (x + 33, y), WIDTH, meaning);
        }
    }
}

fn is_long((_, from): Point, (_, to): Point) -> bool {
    from.abs_diff(to) > 2 * ROW
}

fn ranks_label(ranks: &[usize]) -> String {
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", words::numbers(ranks))
}

fn describe(nic: &Nic) -> String {
    let mut facts = vec![nic.name.clone()];
    facts.extend(
        nic.interface
            .clone()
            .filter(|interface| *interface != nic.name),
    );
    facts.push(nic.fabric.to_string());
    facts.extend(nic.bandwidth.map(words::rate));
    facts.extend(nic.location.pci.map(|pci| pci.to_string()));
    facts.extend(words::trouble(nic).map(str::to_owned));
    facts.join(", ")
}
