//! The frameworks and components that one context knows.

use std::any::{Any, TypeId, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use mca_param::{Kind, Param, Registry, Sources};

use crate::accelerator::AcceleratorFramework;
use crate::bootstrap::BootstrapFramework;
use crate::framework::{Component, Description, Framework};
use crate::provider::TransportFramework;

/// Where a component came from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// It is part of the program.
    Linked,
    /// It is in this plugin file.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linked => f.write_str("linked"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Why a component could not be added to a [`Catalog`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CatalogError(String);

/// A component in a [`Catalog`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Listing {
    /// Its framework.
    pub framework: &'static str,
    /// What it says of itself.
    pub description: Description,
    /// Where it came from.
    pub origin: Origin,
    /// An `Arc<F::Component>`.
    component: Arc<dyn Any + Send + Sync>,
    /// The component's type, if it registered itself.
    registered: Option<TypeId>,
}

impl Listing {
    /// The component itself, if `F` is its framework.
    pub fn component<F: Framework>(&self) -> Option<Arc<F::Component>> {
        self.component
            .downcast_ref()
            .filter(|_| self.framework == F::NAME)
            .cloned()
    }

    /// Its name, then its aliases.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.description.name]
            .into_iter()
            .chain(&self.description.aliases)
    }

    fn declare(&self, registry: &mut Registry) {
        let description = &self.description;
        let priority = Param::new(
            "priority",
            Kind::int(i32::MIN.into()..=i32::MAX.into()),
            &description.priority.to_string(),
            &format!(
                "Rank of {} among the components that could do the job; the higher wins",
                description.name
            ),
        );
        let help = format!(
            "How much {} logs; unless set, as {}_base_verbose",
            description.name, self.framework
        );
        let verbose = Param::new("verbose", Kind::Verbosity, "0", &help);
        let automatic = [
            (priority.level(4), &description.priority_synonyms),
            (verbose.level(2), &description.verbose_synonyms),
        ]
        .map(|(param, synonyms)| {
            synonyms
                .iter()
                .fold(param, |param, synonym| param.synonym(synonym))
        });
        registry.add(
            self.framework,
            Some(&description.name),
            automatic
                .into_iter()
                .chain(description.params.iter().cloned()),
        );
        for alias in &description.aliases {
            registry.add_alias(self.framework, &description.name, alias);
        }
        for (list, name) in &description.open_mpi_names {
            registry.add_open_mpi_name(self.framework, &description.name, list, name);
        }
    }
}

/// A plugin that was found but is not loaded.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Unloaded {
    /// Its framework.
    pub framework: String,
    /// The component's name, as far as the file's name tells.
    pub name: String,
    /// Where it is.
    pub origin: Origin,
    /// Why it is not loaded.
    pub reason: String,
}

/// Frameworks and their components: a plain value, so two in one process are independent.
///
/// Everything is kept in order of name, whatever the order of registration.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    frameworks: BTreeMap<&'static str, Declaration>,
    /// Why frameworks were refused where no error could be returned.
    faults: BTreeSet<String>,
    listings: Vec<Listing>,
    unloaded: Vec<Unloaded>,
}

#[derive(Debug, Clone)]
struct Declaration {
    /// The type that implements [`Framework`], and its name.
    owner: (TypeId, &'static str),
    params: Vec<Param>,
}

impl Catalog {
    /// The built-in frameworks, with no components.
    pub fn new() -> Self {
        let mut catalog = Self::default();
        catalog.add_framework::<AcceleratorFramework>();
        catalog.add_framework::<BootstrapFramework>();
        catalog.add_framework::<TransportFramework>();
        catalog
    }

    /// The built-in frameworks, and every component that [`register!`](crate::register!) names in this program.
    pub fn linked() -> Self {
        let mut catalog = Self::new();
        for Registration(add) in inventory::iter::<Registration> {
            add(&mut catalog);
        }
        catalog
    }

    /// Adds a framework. Needed only for one that may have no component.
    ///
    /// If its name is malformed or another framework's, resolving the parameters fails and says so.
    pub fn add_framework<F: Framework>(&mut self) {
        if let Err(CatalogError(fault)) = self.check_framework::<F>() {
            self.faults.insert(fault);
            return;
        }
        self.frameworks.entry(F::NAME).or_insert_with(|| {
            let list = format!(
                "Which {} components may be used: a,b for only these, ^a,b for all but these",
                F::NAME
            );
            let verbose = format!("How much the {} framework and its components log", F::NAME);
            let automatic = [
                Param::new("", Kind::List, "", &list).level(1),
                Param::new("base_verbose", Kind::Verbosity, "0", &verbose).level(2),
            ];
            let mut params = F::params();
            for param in automatic {
                if params.iter().all(|own| own.name() != param.name()) {
                    params.push(param);
                }
            }
            let owner = (TypeId::of::<F>(), type_name::<F>());
            Declaration { owner, params }
        });
    }

    pub(crate) fn check_framework<F: Framework>(&self) -> Result<(), CatalogError> {
        let (name, own) = (F::NAME, type_name::<F>());
        if !is_word(name) || name.contains('_') || ["mca", "all"].contains(&name) {
            return Err(CatalogError(format!(
                "{name:?} cannot name the framework {own}: use a-z and 0-9, and neither mca nor all"
            )));
        }
        match self.frameworks.get(name).map(|first| first.owner) {
            Some((id, first)) if id != TypeId::of::<F>() => Err(CatalogError(format!(
                "the frameworks {first} and {own} are both named {name}; rename your own"
            ))),
            _ => Ok(()),
        }
    }

    /// Adds a component, and its framework.
    ///
    /// # Errors
    /// If its name, an alias or its framework's name is taken or malformed,
    /// or its parameters are faulty or clash with another's. The component is
    /// then left out, so one bad plugin does not spoil the rest.
    pub fn add<F: Framework>(
        &mut self,
        component: Arc<F::Component>,
        origin: Origin,
    ) -> Result<(), CatalogError> {
        self.check_framework::<F>()?;
        self.add_framework::<F>();
        let own_type = Component::own_type(&*component);
        let listing = listing::<F>(component, origin);
        let mut changed = self.clone();
        // A plugin that registers itself may be added by hand as well.
        let is_same = |first: &Listing| {
            first.registered == Some(own_type)
                && first.framework == F::NAME
                && first.description.name == listing.description.name
                && first.origin == listing.origin
        };
        changed.listings.retain(|first| !is_same(first));
        changed.check_names(&listing)?;
        let name = listing.description.name.clone();
        changed.insert(listing);
        if let Err(error) = Sources::none().resolve(&changed.registry()) {
            return Err(CatalogError(format!(
                "the parameters of {} component {name} are faulty: {error}",
                F::NAME
            )));
        }
        *self = changed;
        Ok(())
    }

    /// Holds a component's names against those of the others.
    fn check_names(&self, listing: &Listing) -> Result<(), CatalogError> {
        for name in listing.names() {
            if !is_word(name) || ["base", "all"].contains(&name.as_str()) {
                return Err(CatalogError(format!(
                    "{name:?} cannot name a component: use a-z, 0-9 and _, and neither base nor all"
                )));
            }
            let is_rival = |other: &&Listing| {
                !std::ptr::eq(*other, listing)
                    && other.framework == listing.framework
                    && other.names().any(|own| own == name)
            };
            if let Some(first) = self.listings().find(is_rival) {
                return Err(CatalogError(format!(
                    "there is already a {} component {name} ({})",
                    first.framework, first.origin
                )));
            }
        }
        Ok(())
    }

    /// Takes a component out, if it is there, so that another can have its name.
    ///
    /// Unstable.
    pub fn remove<F: Framework>(&mut self, name: &str) {
        self.listings
            .retain(|listing| listing.framework != F::NAME || listing.description.name != name);
    }

    /// Records a plugin that is not loaded, so that listings show it and asking for it by name says why.
    ///
    /// Unstable.
    pub fn add_unloaded(&mut self, framework: &str, name: &str, origin: Origin, reason: &str) {
        self.unloaded.push(Unloaded {
            framework: framework.to_owned(),
            name: name.to_owned(),
            origin,
            reason: reason.to_owned(),
        });
        self.unloaded.sort();
    }

    /// The name of each framework.
    pub fn frameworks(&self) -> impl Iterator<Item = &'static str> {
        self.frameworks.keys().copied()
    }

    /// Every component, by framework and then by name.
    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.listings.iter()
    }

    /// Every plugin that was found but is not loaded.
    pub fn unloaded(&self) -> impl Iterator<Item = &Unloaded> {
        self.unloaded.iter()
    }

    /// All parameters: each framework's list and `base_verbose`, each component's `priority` and `verbose`, and
    /// those they declare themselves.
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::new();
        for fault in &self.faults {
            registry.add_fault(fault);
        }
        for (framework, Declaration { params, .. }) in &self.frameworks {
            registry.add(framework, None, params.iter().cloned());
        }
        for listing in &self.listings {
            if let Err(CatalogError(fault)) = self.check_names(listing) {
                registry.add_fault(&fault);
            }
            listing.declare(&mut registry);
        }
        for plugin in &self.unloaded {
            registry.expect_file(&plugin.framework, &plugin.name);
        }
        registry
    }

    fn insert(&mut self, listing: Listing) {
        self.listings.push(listing);
        self.listings.sort_by(|a, b| {
            (a.framework, &a.description.name).cmp(&(b.framework, &b.description.name))
        });
    }
}

fn is_word(name: &str) -> bool {
    let allowed = |c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_');
    !name.is_empty() && name.bytes().all(allowed)
}

fn listing<F: Framework>(component: Arc<F::Component>, origin: Origin) -> Listing {
    Listing {
        framework: F::NAME,
        description: component.describe(),
        origin,
        registered: None,
        component: Arc::new(component),
    }
}

/// Adds a registered component unchecked. Of two with one name neither came first, so both stay, and resolving
/// the parameters reports the clash.
pub fn link<F: Framework>(catalog: &mut Catalog, component: Arc<F::Component>) {
    catalog.add_framework::<F>();
    if catalog.check_framework::<F>().is_ok() {
        catalog.insert(Listing {
            registered: Some(Component::own_type(&*component)),
            ..listing::<F>(component, Origin::Linked)
        });
    }
}

/// One use of [`register!`](crate::register!): adds its component to a catalog.
pub struct Registration(pub fn(&mut Catalog));

inventory::collect!(Registration);

/// Registers a component with a framework: `register!(TransportFramework, Tcp);`.
///
/// The linker drops a crate that nothing names, so a program adds `use plugin as _;`.
#[macro_export]
macro_rules! register {
    ($framework:ty, $component:expr) => {
        $crate::__private::inventory::submit! {
            $crate::__private::Registration(|catalog| {
                $crate::__private::link::<$framework>(catalog, ::std::sync::Arc::new($component))
            })
        }
    };
}
