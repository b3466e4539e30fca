//! Translates Open MPI's `btl`, `pml` and `mtl` lists into one selection list.
//!
//! Open MPI picks a `pml`, of which `ob1` sends through the `btl` components and `cm` through an `mtl`. A component
//! of ours is allowed if those lists leave a way to one of its Open MPI names.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::quoted;
use crate::kind::items;
use crate::reading::{Raw, Reading};
use crate::registry::{OpenMpiName, normalize};
use crate::{Problem, Registry};

pub(crate) const LISTS: [&str; 3] = ["btl", "mtl", "pml"];
/// Parts of Open MPI's own machinery, which need no counterpart.
const PLUMBING: [&str; 3] = ["self", "ob1", "cm"];

struct List<'a> {
    raw: &'a Raw,
    excludes: bool,
    names: Vec<String>,
}

/// The lists that are set and not empty.
struct Lists<'a>(BTreeMap<&'static str, List<'a>>);

impl Lists<'_> {
    fn allows(&self, list: &str, name: &str) -> bool {
        self.0
            .get(list)
            .is_none_or(|list| list.names.iter().any(|item| item == name) != list.excludes)
    }

    fn is_include(&self, list: &str) -> bool {
        self.0.get(list).is_some_and(|list| !list.excludes)
    }

    fn reaches(&self, way: &OpenMpiName) -> bool {
        let pml = match &*way.list {
            "btl" => "ob1",
            "mtl" => "cm",
            _ => &way.name,
        };
        self.allows("pml", pml) && self.allows(&way.list, &way.name)
    }

    fn asks_for(&self, ways: &[&OpenMpiName]) -> bool {
        ways.iter()
            .any(|way| self.is_include(&way.list) && self.reaches(way))
    }

    /// Follows the user's intent over the letter: `btl=tcp` means TCP, though Open MPI could still pick another pml,
    /// and `mtl=^ofi` means no libfabric, though it could still use the btl of that name.
    fn tolerates(&self, ways: &[&OpenMpiName]) -> bool {
        let others_wanted =
            !self.is_include("pml") && LISTS.iter().any(|list| self.is_include(list));
        let banned = ways
            .iter()
            .any(|way| !self.is_include(&way.list) && !self.allows(&way.list, &way.name));
        !others_wanted && !banned && ways.iter().any(|way| self.reaches(way))
    }
}

/// The selection lists that `settings`, lowest source first, amount to.
///
/// With `partial`, plugins are yet to be loaded, so no include list is made: it would shut them out.
pub(crate) fn translate(settings: &[&Raw], registry: &Registry, partial: bool) -> Reading {
    let mut reading = Reading::default();
    let mut lists = Lists(BTreeMap::new());
    for name in LISTS {
        let Some(raw) = settings.iter().rfind(|raw| normalize(&raw.name) == name) else {
            continue;
        };
        let text = raw.text.trim();
        let names: Vec<String> = items(text.trim_start_matches('^')).map(normalize).collect();
        if names
            .iter()
            .any(|item| !item.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        {
            let message = format!("{name} cannot be {}: expected a,b or ^a,b", quoted(text));
            reading.errors.push(Problem::at(&raw.source, message));
        } else if !names.is_empty() {
            lists.0.insert(
                name,
                List {
                    raw,
                    excludes: text.starts_with('^'),
                    names,
                },
            );
        }
    }
    let Some(source) = lists
        .0
        .values()
        .map(|list| &list.raw.source)
        .max_by_key(|source| source.rank())
    else {
        return reading;
    };
    for (name, list) in lists
        .0
        .iter()
        .filter(|(_, list)| !list.excludes && !partial)
    {
        let known = |item: &str| {
            PLUMBING.contains(&item)
                || registry
                    .open_mpi_names
                    .iter()
                    .any(|way| way.list == *name && way.name == item)
        };
        for item in list.names.iter().filter(|item| !known(item)) {
            reading.warnings.push(Problem::at(
                &list.raw.source,
                format!("Open MPI's {name} {} has no counterpart here", quoted(item)),
            ));
        }
    }

    let frameworks: BTreeSet<&str> = registry
        .open_mpi_names
        .iter()
        .map(|way| way.framework.as_str())
        .collect();
    for framework in frameworks {
        let mut components: BTreeMap<&str, Vec<&OpenMpiName>> = BTreeMap::new();
        for way in registry
            .open_mpi_names
            .iter()
            .filter(|way| way.framework == framework)
        {
            components.entry(&way.component).or_default().push(way);
        }
        let asked = components.values().any(|ways| lists.asks_for(ways));
        let (allowed, banned): (Vec<&str>, Vec<&str>) = components.keys().partition(|name| {
            lists.asks_for(&components[*name]) || lists.tolerates(&components[*name])
        });
        let text = if banned.is_empty() && !asked || partial && (asked || allowed.is_empty()) {
            continue;
        } else if allowed.is_empty() {
            let said: Vec<String> = lists
                .0
                .iter()
                .map(|(name, list)| {
                    format!("{name}={} from {}", list.raw.text.trim(), list.raw.source)
                })
                .collect();
            let message = format!(
                "no {framework} component is left by Open MPI's {}; change that, or unset mca_compat",
                said.join(" and ")
            );
            reading.errors.push(Problem::at(source, message));
            continue;
        } else if asked {
            allowed.join(",")
        } else {
            format!("^{}", banned.join(","))
        };
        let origin = Vec::from_iter(lists.0.keys().copied()).join(", ");
        let translated = Raw::new(framework, &text, source.clone());
        reading.settings.push(Raw {
            shown_as: Some(format!("{framework} (Open MPI's {origin})")),
            ..translated
        });
    }
    reading
}
