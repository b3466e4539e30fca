//! Every declared parameter, by full name.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::Problem;
use crate::kind::Kind;
use crate::name::normalize;
use crate::param::{Param, Synonym};

pub(crate) const STRICT: &str = "mca_strict";
pub(crate) const COMPAT: &str = "mca_compat";
pub(crate) const COMPONENT_PATH: &str = "mca_component_path";
pub(crate) const PARAM_FILES: &str = "mca_param_files";

/// The parameters that exist. The order in which they are added never matters.
#[derive(Clone, Debug)]
pub struct Registry {
    pub(crate) declared: BTreeMap<String, Declared>,
    pub(crate) open_mpi_names: BTreeSet<OpenMpiName>,
    /// What the parameters' names begin with, for each component that exists, whether or not it is here.
    pub(crate) expected: BTreeSet<String>,
    /// Those of `expected` that are plugin files, so that nothing is known of their parameters.
    pub(crate) unread: BTreeSet<String>,
    /// Another prefix for a component's parameters, and the real one.
    pub(crate) aliases: BTreeMap<String, String>,
    faults: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub(crate) framework: String,
    pub(crate) component: Option<String>,
    pub(crate) param: Param,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpenMpiName {
    pub(crate) framework: String,
    pub(crate) component: String,
    pub(crate) list: String,
    pub(crate) name: String,
}

/// What a spelling stands for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) name: &'a str,
    pub(crate) param: &'a Param,
    pub(crate) synonym: Option<&'a Synonym>,
}

pub(crate) type Spellings<'a> = BTreeMap<&'a str, Target<'a>>;

impl Registry {
    /// A registry that holds only the built-in `mca_*` parameters.
    pub fn new() -> Self {
        let mut registry = Self {
            declared: BTreeMap::new(),
            open_mpi_names: BTreeSet::new(),
            expected: BTreeSet::new(),
            unread: BTreeSet::new(),
            aliases: BTreeMap::new(),
            faults: BTreeSet::new(),
        };
        let built_in = [
            Param::new("strict", Kind::Bool, "false", "Make warnings errors").level(1),
            Param::new(
                "compat",
                Kind::one_of(&["none", "ompi"]),
                "none",
                "With ompi, also read OMPI_MCA_* variables and Open MPI's parameter files, and translate its btl, pml and mtl lists",
            )
            .level(1),
            Param::new("component_path", Kind::List, "", "Folders to load plugins from, separated by commas or colons").level(2),
            Param::new(
                "param_files",
                Kind::List,
                "",
                "More parameter files to read; the leftmost wins. Cannot be set in a file",
            )
            .level(2),
            Param::new(
                "show_params",
                Kind::one_of(&["none", "changed", "all"]),
                "none",
                "Make the program log the files that it read and these parameters, each with its source",
            )
            .level(1),
        ];
        // The short names spare users `MCA_mca_strict`.
        registry.add(
            "mca",
            None,
            built_in.map(|param| param.clone().synonym(param.name())),
        );
        registry
    }

    /// Declares parameters of a component, or with `None` of the framework itself.
    ///
    /// A full name is the non-empty ones of framework, component and name, joined by `_`. A name declared
    /// twice is reported when the registry is resolved.
    pub fn add(
        &mut self,
        framework: &str,
        component: Option<&str>,
        params: impl IntoIterator<Item = Param>,
    ) {
        for param in params {
            let parts = [framework, component.unwrap_or_default(), param.name()];
            let name = normalize(
                &parts
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join("_"),
            );
            if param.is_secret() && param.is_job_wide() {
                self.add_fault(&format!(
                    "parameter {name} cannot be both secret and job-wide, as its value would be sent to peers"
                ));
            }
            let declared = Declared {
                framework: framework.to_owned(),
                component: component.map(str::to_owned),
                param,
            };
            if self.declared.insert(name.clone(), declared).is_some() {
                self.add_fault(&format!("parameter {name} is declared twice"));
            }
        }
    }

    /// Records a mistake in the declarations, with which resolving will fail.
    ///
    /// Unstable.
    pub fn add_fault(&mut self, message: &str) {
        self.faults.insert(message.to_owned());
    }

    /// Lets `alias` stand for `component` in the names of its parameters.
    ///
    /// Unstable.
    pub fn add_alias(&mut self, framework: &str, component: &str, alias: &str) {
        let [alias, real] = [alias, component].map(|name| prefix(framework, name));
        self.aliases.insert(alias, real);
    }

    /// Names a component that has no secret, and may be missing here. Its settings are then inactive with no warning.
    ///
    /// Unstable.
    pub fn expect(&mut self, framework: &str, component: &str) {
        self.expected.insert(prefix(framework, component));
    }

    /// As [`expect`](Self::expect), for a plugin file that is not loaded, and so may have secrets.
    ///
    /// Unstable.
    pub fn expect_file(&mut self, framework: &str, component: &str) {
        self.expect(framework, component);
        self.unread.insert(prefix(framework, component));
    }

    /// What the names of each declared component's parameters begin with.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = String> {
        let declared = self.declared.values();
        declared.filter_map(|own| Some(prefix(&own.framework, own.component.as_ref()?)))
    }

    /// Says that a component stands for `name` in Open MPI's `list`, which is `btl`, `pml` or `mtl`.
    ///
    /// Under `mca_compat=ompi` those lists then set the selection list of `framework`.
    ///
    /// Unstable.
    pub fn add_open_mpi_name(&mut self, framework: &str, component: &str, list: &str, name: &str) {
        self.open_mpi_names.insert(OpenMpiName {
            framework: normalize(framework),
            component: component.to_owned(),
            list: normalize(list),
            name: normalize(name),
        });
    }

    /// Every real name and synonym. A spelling that is claimed twice is added to `errors`.
    pub(crate) fn spellings(&self, errors: &mut Vec<Problem>) -> Spellings<'_> {
        errors.extend(self.faults.iter().map(Problem::new));
        let mut spellings = Spellings::new();
        for (name, Declared { param, .. }) in &self.declared {
            for synonym in param.synonyms().iter().map(Some).chain([None]) {
                let spelling = synonym.map_or(name.as_str(), Synonym::name);
                let earlier = spellings.insert(
                    spelling,
                    Target {
                        name,
                        param,
                        synonym,
                    },
                );
                if let Some(other) = earlier.filter(|other| other.name != name) {
                    errors.push(Problem::new(format!(
                        "{spelling} is declared as a name of both {} and {name}",
                        other.name
                    )));
                }
            }
        }
        spellings
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

fn prefix(framework: &str, component: &str) -> String {
    normalize(&format!("{framework}_{component}_"))
}
