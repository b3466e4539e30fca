//! What Open MPI's `pml`, `btl` and `mtl` lists mean, and the selection list that means the same.
//!
//! Open MPI runs on one `pml`. Of those, `ob1` sends through `btl` parts, `cm` through an `mtl` part, and any other
//! by itself. So each list narrows only its own `pml`, and a component of ours is allowed if the lists leave a way
//! to any part that it stands for.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Problem, quoted};
use crate::kind::items;
use crate::name::normalize;
use crate::reading::{Raw, Reading};
use crate::registry::{OpenMpiName, Registry};

pub(crate) const LISTS: [&str; 3] = ["btl", "mtl", "pml"];

/// One of Open MPI's components: a list, and a name in it.
type Part<'a> = (&'a str, &'a str);

const UCX: Part = ("pml", "ucx");
const OFI: Part = ("mtl", "ofi");
const SHARED_MEMORY: Part = ("btl", "sm");

/// Parts for one kind of hardware, and the general ones that drive it too. These stand in where a list asks for
/// such a part, but excluding the part does not exclude them.
const STAND_INS: [(Part, &[Part]); 9] = [
    (("btl", "openib"), &[UCX, OFI]),
    (("btl", "smcuda"), &[SHARED_MEMORY]),
    (("btl", "uct"), &[UCX]),
    (("btl", "ugni"), &[OFI]),
    (("btl", "usnic"), &[OFI]),
    (("mtl", "mxm"), &[UCX]),
    (("mtl", "psm"), &[OFI]),
    (("mtl", "psm2"), &[OFI]),
    (("pml", "yalla"), &[UCX]),
];

/// Parts of Open MPI's own machinery, which need no counterpart.
const PLUMBING: [&str; 5] = ["self", "ob1", "cm", "monitoring", "v"];

/// Open MPI 5 takes `vader` for `sm`.
fn canonical(name: &str) -> &str {
    if name == "vader" {
        SHARED_MEMORY.1
    } else {
        name
    }
}

fn pml_of((list, name): Part<'_>) -> Part<'_> {
    match list {
        "btl" => ("pml", "ob1"),
        "mtl" => ("pml", "cm"),
        _ => (list, name),
    }
}

fn stand_ins(part: Part<'_>) -> &'static [Part<'static>] {
    let found = STAND_INS.iter().find(|(special, _)| *special == part);
    found.map_or(&[], |(_, general)| general)
}

/// Whether `name` is surely one of Open MPI's parameters, by its first word.
pub(crate) fn owns(name: &str) -> bool {
    let first = name.split('_').next().unwrap_or_default();
    LISTS.contains(&first) || ["coll", "oob", "opal", "orte", "osc"].contains(&first)
}

/// Whether a setting is one that Open MPI reads for itself, and that says nothing of other libraries. Its TCP
/// interfaces do: they are the site's network.
pub(crate) fn is_private(raw: &Raw) -> bool {
    let name = normalize(&raw.name);
    raw.source.is_open_mpi() && owns(&name) && !name.contains("btl_tcp_if_")
}

/// Whether Open MPI may have a parameter of the same name as this one of ours, for its own plugins and files.
pub(crate) fn has_namesake(name: &str) -> bool {
    matches!(name.split('_').next(), Some("mca" | "accelerator" | "coll"))
}

/// Whether a setting is for Open MPI's `coll` components, wherever it stands: ours have other names.
pub(crate) fn is_of_its_coll(name: &str, text: &str) -> bool {
    let theirs = "accelerator acoll adapt basic cuda fca ftagree han hcoll hierarch inter libnbc ml monitoring \
                  portals4 self sm sync tuned ucc xhc";
    let is_theirs = |component: &str| theirs.split(' ').any(|it| it == component);
    match name.strip_prefix("coll_") {
        Some(rest) => rest.split('_').next().is_some_and(is_theirs),
        None => name == "coll" && items(text.trim().trim_start_matches('^')).any(is_theirs),
    }
}

struct List {
    raw: Raw,
    excludes: bool,
    names: Vec<String>,
}

/// The lists that are set and not empty.
#[derive(Default)]
pub(crate) struct Lists(BTreeMap<&'static str, List>);

/// The components of one framework, each with the parts that it stands for.
type Components<'a> = BTreeMap<&'a str, Vec<Part<'a>>>;

impl Lists {
    /// The highest of each among `settings`, which has the lowest source first.
    pub(crate) fn read(settings: &[Raw], errors: &mut Vec<Problem>) -> Self {
        let mut lists = BTreeMap::new();
        for list in LISTS {
            let Some(raw) = settings.iter().rfind(|raw| normalize(&raw.name) == list) else {
                continue;
            };
            let text = raw.text.trim();
            let names = items(text.trim_start_matches('^')).map(normalize);
            let names: Vec<_> = names.map(|name| canonical(&name).to_owned()).collect();
            let mut letters = names.iter().flat_map(|name| name.chars());
            if letters.any(|c| !c.is_ascii_alphanumeric() && c != '_') {
                let message = format!("{list} cannot be {}: expected a,b or ^a,b", quoted(text));
                errors.push(Problem::at(&raw.source, message));
            } else if !names.is_empty() {
                let excludes = text.starts_with('^');
                lists.insert(
                    list,
                    List {
                        raw: raw.clone(),
                        excludes,
                        names,
                    },
                );
            }
        }
        Self(lists)
    }

    fn allows(&self, (list, name): Part<'_>) -> bool {
        let list = self.0.get(list);
        list.is_none_or(|list| list.names.iter().any(|item| item == name) != list.excludes)
    }

    fn is_include(&self, list: &str) -> bool {
        self.0.get(list).is_some_and(|list| !list.excludes)
    }

    /// Whether Open MPI could use the part.
    fn reaches(&self, part: Part<'_>) -> bool {
        self.allows(pml_of(part)) && self.allows(part)
    }

    /// Whether a `^` list names the part or its `pml`.
    fn bans(&self, part: Part<'_>) -> bool {
        [part, pml_of(part)]
            .into_iter()
            .any(|part| !self.is_include(part.0) && !self.allows(part))
    }

    /// The parts that an include list names, and that Open MPI could use.
    fn wanted(&self) -> impl Iterator<Item = Part<'_>> {
        let named = self
            .0
            .iter()
            .flat_map(|(&name, list)| list.names.iter().map(move |item| (name, &**item)));
        named.filter(|&part| self.reaches(part) && !PLUMBING.contains(&part.1))
    }

    /// The prefixes, such as `btl_tcp_`, of the parts that are out of use, whose parameters must bind nothing.
    pub(crate) fn idle(&self, registry: &Registry, settings: &[Raw]) -> Vec<String> {
        // A framework's own list may bring back a component that these lists rule out.
        let is_left_to_these = |way: &&OpenMpiName| {
            let mut names = settings.iter().map(|raw| normalize(&raw.name));
            names.all(|name| name != way.framework)
        };
        let ways = registry.open_mpi_names.iter().filter(is_left_to_these);
        let ours = ways.map(|way| (&*way.list, &*way.name));
        let parts = ours.chain(STAND_INS.iter().map(|&(part, _)| part));
        let idle = parts.filter(|&(list, name)| !self.reaches((list, canonical(name))));
        idle.map(|(list, name)| format!("{list}_{name}_")).collect()
    }

    /// The components that serve for a wanted part. Stand-ins that are banned serve only if nothing else does.
    fn serving<'c>(&self, part: Part<'_>, components: &Components<'c>) -> Vec<&'c str> {
        let those = |spares_banned: bool| -> Vec<_> {
            let general = stand_ins(part)
                .iter()
                .filter(|&&general| !spares_banned || !self.bans(general));
            let serves =
                |own: &Part<'_>| *own == part || general.clone().any(|general| general == own);
            let serving = components.iter().filter(|(_, own)| own.iter().any(serves));
            serving.map(|(&name, _)| name).collect()
        };
        Some(those(true))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| those(false))
    }

    /// The components that are allowed, and whether the lists name all that is, so that no other may be used.
    fn allowed<'c>(&self, components: &Components<'c>) -> (BTreeSet<&'c str>, bool) {
        let asked = self
            .wanted()
            .flat_map(|part| self.serving(part, components));
        let mut allowed: BTreeSet<_> = asked.collect();
        // Whoever writes `btl=tcp,self` means that network, though Open MPI could still pick another pml.
        let is_local = |part: Part<'_>| part == SHARED_MEMORY || stand_ins(part) == [SHARED_MEMORY];
        let is_network = |part: Part<'_>| {
            part.0 == "btl" && !is_local(part) && !self.serving(part, components).is_empty()
        };
        let is_narrowed = |list| self.is_include(list) || !self.allows(pml_of((list, "")));
        let is_closed = self.wanted().any(is_network)
            || self.is_include("pml") && is_narrowed("btl") && is_narrowed("mtl");
        if !is_closed {
            let reached = components
                .iter()
                .filter(|(_, own)| own.iter().any(|&part| self.reaches(part)));
            allowed.extend(reached.map(|(&name, _)| name));
        }
        (allowed, is_closed)
    }

    /// The selection lists that these amount to.
    ///
    /// With `partial`, plugins are yet to be loaded, so no include list is made: it would shut them out.
    pub(crate) fn translate(&self, registry: &Registry, partial: bool) -> Reading {
        let mut reading = Reading::default();
        let sources = self.0.values().map(|list| &list.raw.source);
        let Some(source) = sources.max_by_key(|source| source.rank()) else {
            return reading;
        };
        let mut frameworks: BTreeMap<&str, Components<'_>> = BTreeMap::new();
        for way in &registry.open_mpi_names {
            let own = frameworks
                .entry(&way.framework)
                .or_default()
                .entry(&way.component);
            own.or_default().push((&way.list, canonical(&way.name)));
        }
        for part @ (list, name) in self.wanted().filter(|_| !partial) {
            if frameworks
                .values()
                .all(|components| self.serving(part, components).is_empty())
            {
                let message = format!("Open MPI's {list} {} has no counterpart here", quoted(name));
                reading
                    .warnings
                    .push(Problem::at(&self.0[list].raw.source, message));
            }
        }
        for (framework, components) in &frameworks {
            let (allowed, is_closed) = self.allowed(components);
            let banned = components
                .keys()
                .copied()
                .filter(|name| !allowed.contains(name));
            let banned = Vec::from_iter(banned).join(",");
            let text = if partial && (is_closed || allowed.is_empty())
                || banned.is_empty() && !is_closed
            {
                continue;
            } else if allowed.is_empty() {
                let cite = |(name, list): (_, &List)| {
                    format!("{name}={} from {}", list.raw.text.trim(), list.raw.source)
                };
                let message = format!(
                    "no {framework} component is left by Open MPI's {}; change that, or unset mca_compat",
                    Vec::from_iter(self.0.iter().map(cite)).join(" and ")
                );
                reading.errors.push(Problem::at(source, message));
                continue;
            } else if is_closed {
                Vec::from_iter(allowed).join(",")
            } else {
                format!("^{banned}")
            };
            let origin = Vec::from_iter(self.0.keys().copied()).join(", ");
            reading.settings.push(Raw {
                shown_as: Some(format!("{framework} (Open MPI's {origin})")),
                ..Raw::new(framework, &text, source.clone())
            });
        }
        reading
    }
}
