//! What the views show, sorted into frameworks and components.

use std::collections::BTreeSet;

use mca_core::param::{Entry, Kind, Params, Setting, Source, Synonym};
use mca_core::{Catalog, Listing, Unloaded};

use crate::failure::Failure;

/// As in Open MPI, a framework's own parameters belong to this component.
pub(super) const BASE: &str = "base";

pub(super) struct View<'a> {
    pub(super) params: &'a Params,
    pub(super) components: Vec<&'a Listing>,
    pub(super) unloaded: Vec<&'a Unloaded>,
    pub(super) rows: Vec<Row<'a>>,
    pub(super) inactive: Vec<(Group<'a>, &'a Setting)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Group<'a> {
    pub(super) framework: &'a str,
    pub(super) component: &'a str,
}

/// A parameter under one of its names.
pub(super) struct Row<'a> {
    pub(super) group: Group<'a>,
    pub(super) entry: &'a Entry,
    pub(super) synonym: Option<&'a Synonym>,
}

impl<'a> Group<'a> {
    /// The group that a name's first two words suggest, so that `--param btl tcp` finds `btl_tcp_if_include`.
    fn suggested_by(name: &'a str) -> Option<Self> {
        let (framework, rest) = name.strip_prefix("opal_").unwrap_or(name).split_once('_')?;
        Some(Self {
            framework,
            component: rest.split_once('_')?.0,
        })
    }
}

impl<'a> View<'a> {
    pub(super) fn of(catalog: &'a Catalog, params: &'a Params) -> Self {
        let mut rows = Vec::new();
        for entry in params.iter() {
            let own = Group {
                framework: entry.framework(),
                component: entry.component().unwrap_or(BASE),
            };
            rows.push(Row {
                group: own,
                entry,
                synonym: None,
            });
            for synonym in entry.param().synonyms() {
                let group = Group::suggested_by(synonym.name())
                    .filter(|group| group.framework != own.framework);
                rows.push(Row {
                    group: group.unwrap_or(own),
                    entry,
                    synonym: Some(synonym),
                });
            }
        }
        rows.sort_by_key(|row| {
            let Group {
                framework,
                component,
            } = row.group;
            let borrowed = framework != row.entry.framework();
            (
                borrowed,
                framework != "mca",
                framework,
                component != BASE,
                component,
                row.synonym.is_some(),
            )
        });
        let inactive = params
            .inactive()
            .iter()
            .filter_map(|setting| Some((Group::suggested_by(setting.name())?, setting)));
        Self {
            params,
            components: catalog.listings().collect(),
            unloaded: catalog.unloaded().collect(),
            rows,
            inactive: inactive.collect(),
        }
    }

    /// Scripts written for `ompi_info` compare this with `environment`. Only under an application's name
    /// is there doubt about the variable.
    pub(super) fn data_source(&self, source: &Source) -> String {
        match (source.variable(), self.params.application()) {
            (Some(_), None) => "environment".to_owned(),
            _ => source.to_string(),
        }
    }

    /// The component that has this alias, or this name in Open MPI. Else the names as they are.
    fn meant<'b>(&self, framework: &'b str, component: &'b str) -> (&'b str, &'b str)
    where
        'a: 'b,
    {
        let is = |first: &str, second: &str| {
            first.eq_ignore_ascii_case(framework) && second.eq_ignore_ascii_case(component)
        };
        let has_rows = self
            .rows
            .iter()
            .any(|row| is(row.group.framework, row.group.component));
        let found = self.components.iter().find(|listing| {
            let mut theirs = listing.description.open_mpi_names.iter();
            listing.names().any(|name| is(listing.framework, name))
                || !has_rows && theirs.any(|(list, name)| is(list, name))
        });
        found.map_or((framework, component), |listing| {
            (listing.framework, &listing.description.name)
        })
    }

    /// Keeps what the `--param FRAMEWORK COMPONENT` pairs name. `ompi_info` prints nothing for a mistyped component;
    /// here that is an error.
    pub(super) fn keep_components(&mut self, pairs: &[String]) -> Result<(), Failure> {
        let named = |word: &str, name: &str| {
            word.eq_ignore_ascii_case("all") || word.eq_ignore_ascii_case(name)
        };
        let wanted: Vec<(&str, &str)> = pairs
            .chunks_exact(2)
            .flat_map(|pair| {
                pair[1]
                    .split(',')
                    .map(|component| self.meant(&pair[0], component.trim()))
            })
            .collect();
        let groups = self
            .rows
            .iter()
            .map(|row| row.group)
            .chain(self.inactive.iter().map(|(group, _)| *group));
        let groups = groups.map(|group| (group.framework, group.component));
        let known: BTreeSet<_> = groups
            .chain(
                self.unloaded
                    .iter()
                    .map(|plugin| (&*plugin.framework, &*plugin.name)),
            )
            .collect();
        for (framework, component) in &wanted {
            let components: BTreeSet<&str> = known
                .iter()
                .filter(|group| named(framework, group.0))
                .map(|group| group.1)
                .collect();
            if components.is_empty() {
                let frameworks: BTreeSet<&str> =
                    self.rows.iter().map(|row| row.entry.framework()).collect();
                let choices = Vec::from_iter(frameworks).join(", ");
                return Err(Failure::usage(format!(
                    "there is no framework `{framework}`; choose from all, {choices}"
                )));
            }
            if !components.iter().any(|name| named(component, name)) {
                let choices = Vec::from_iter(components).join(", ");
                return Err(Failure::usage(format!(
                    "there is no component `{component}` in {framework}; choose from all, {choices}"
                )));
            }
        }
        let keep = |framework: &str, component: &str| {
            wanted
                .iter()
                .any(|pair| named(pair.0, framework) && named(pair.1, component))
        };
        self.components
            .retain(|listing| keep(listing.framework, &listing.description.name));
        self.unloaded
            .retain(|plugin| keep(&plugin.framework, &plugin.name));
        self.rows
            .retain(|row| keep(row.group.framework, row.group.component));
        self.inactive
            .retain(|(group, _)| keep(group.framework, group.component));
        Ok(())
    }
}

impl<'a> Row<'a> {
    pub(super) fn name(&self) -> &'a str {
        self.synonym.map_or(self.entry.name(), Synonym::name)
    }

    pub(super) fn is_deprecated(&self) -> bool {
        self.synonym.is_some_and(Synonym::is_deprecated)
    }

    /// The settings that have no effect, down to the default.
    pub(super) fn overridden(&self) -> impl Iterator<Item = &'a Setting> {
        let entry = self.entry;
        let is_in_force = move |setting| entry.in_force().any(|own| std::ptr::eq(own, setting));
        entry
            .settings()
            .filter(move |&setting| !is_in_force(setting))
    }

    /// The other names, if this is the real one.
    pub(super) fn synonyms(&self) -> Vec<&'a str> {
        self.entry
            .param()
            .synonyms()
            .iter()
            .filter(|_| self.synonym.is_none())
            .map(Synonym::name)
            .collect()
    }

    /// The value as it would be written under this name. Sizes are plain bytes, as scripts expect of a `size_t`.
    pub(super) fn value(&self) -> String {
        let text = self.entry.text();
        if let Some((theirs, _)) = self.vocabulary().iter().find(|(_, ours)| ours == text) {
            return theirs.clone();
        }
        match self.entry.param().kind() {
            Kind::Size { .. } if !self.entry.param().is_secret() => self
                .entry
                .get::<u64>()
                .map_or_else(|_| text.to_owned(), |bytes| bytes.to_string()),
            _ => text.to_owned(),
        }
    }

    /// The type, among those that `ompi_info` knows.
    pub(super) fn type_name(&self) -> &'static str {
        match self.entry.param().kind() {
            Kind::Bool => "bool",
            Kind::Int { .. } | Kind::Verbosity => "int",
            Kind::Float { .. } => "double",
            Kind::Size { .. } => "size_t",
            _ => "string",
        }
    }

    /// What may be written under this name, in words.
    pub(super) fn allowed(&self) -> String {
        match self.vocabulary() {
            [] => self.entry.param().kind().to_string(),
            values => {
                Kind::OneOf(values.iter().map(|(theirs, _)| theirs.clone()).collect()).to_string()
            }
        }
    }

    /// The number and the word of each choice, for `ompi_info`'s enumerator lines.
    pub(super) fn enumerators(&self) -> Vec<(i64, &'a str)> {
        match self.entry.param().kind() {
            _ if !self.vocabulary().is_empty() => Vec::new(),
            Kind::Bool => vec![(0, "false"), (1, "true")],
            Kind::TriState => vec![(-1, "auto"), (0, "false"), (1, "true")],
            Kind::OneOf(words) | Kind::AnyOf(words) => {
                (0..).zip(words.iter().map(String::as_str)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn vocabulary(&self) -> &'a [(String, String)] {
        self.synonym.map_or(&[], Synonym::values)
    }
}
