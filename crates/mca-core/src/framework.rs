//! Frameworks and their components, in the sense of Open MPI's MCA.

use std::any::TypeId;

use mca_param::Param;

/// How many components of a framework are used at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// The available component of highest priority.
    Single,
    /// Every available component.
    Multiple,
}

/// A job that interchangeable components can do. A runtime may declare its own:
///
/// ```
/// use mca_core::param::{Kind, Param, Sources};
/// use mca_core::{Catalog, Component, Description, Framework, Selection};
///
/// trait Store: Component {
///     fn available(&self) -> Result<(), String>;
/// }
///
/// enum Checkpoint {}
/// impl Framework for Checkpoint {
///     const NAME: &'static str = "checkpoint";
///     const SELECTION: Selection = Selection::Single;
///     type Component = dyn Store;
/// }
///
/// struct Disk;
/// impl Component for Disk {
///     fn describe(&self) -> Description {
///         Description::new("disk", "1.0", 10, "Checkpoints in local files")
///             .param(Param::new("folder", Kind::Text, "/tmp", "Where to write them"))
///     }
/// }
/// impl Store for Disk {
///     fn available(&self) -> Result<(), String> {
///         Ok(())
///     }
/// }
/// mca_core::register!(Checkpoint, Disk);
///
/// let catalog = Catalog::linked();
/// let sources = Sources::none().environment([("MCA_checkpoint_disk_folder", "/scratch")]);
/// let params = sources.resolve(&catalog.registry())?;
/// let store = catalog.select::<Checkpoint>(&params, |member| member.component.available())?.one()?;
/// assert_eq!(store.name, "disk");
/// assert_eq!(params.get::<String>("checkpoint_disk_folder")?, "/scratch");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Framework: 'static {
    /// The name of its selection list and the prefix of its parameters. It is made of a-z and 0-9, and no other
    /// framework of the program has it, be that `transport`, `bootstrap`, `accelerator` or `mca`.
    const NAME: &'static str;
    /// How many components are used at once.
    const SELECTION: Selection;
    /// The trait object that its components implement.
    type Component: Component + ?Sized;

    /// Parameters of the framework itself, named without the prefix.
    ///
    /// One named `""` (the list) or `base_verbose` takes the place of the automatic one, say to give it a synonym.
    fn params() -> Vec<Param> {
        Vec::new()
    }
}

/// What every plugin of every framework implements.
pub trait Component: Send + Sync + 'static {
    /// Name, priority and parameters. It has no side effects and loads no library.
    fn describe(&self) -> Description;

    /// Tells a second instance of a component from another component of the same name. Do not override it.
    ///
    /// Unstable.
    fn own_type(&self) -> TypeId {
        TypeId::of::<Self>()
    }
}

/// What a component says of itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// The name used in lists and parameter names.
    pub name: String,
    /// Other names for it, in lists and in the names of its parameters.
    pub aliases: Vec<String>,
    /// One line for listings.
    pub summary: String,
    /// The component's own version.
    pub version: String,
    /// The default of its `priority` parameter; the higher wins.
    pub priority: i32,
    /// Its parameters, named without the `framework_component_` prefix.
    pub params: Vec<Param>,
    /// Other full names of its automatic `priority` parameter.
    pub priority_synonyms: Vec<String>,
    /// Other full names of its automatic `verbose` parameter.
    pub verbose_synonyms: Vec<String>,
    /// What Open MPI calls it: a list (`btl`, `pml` or `mtl`) and a name in that list.
    pub open_mpi_names: Vec<(String, String)>,
}

impl Description {
    /// A component with no parameters of its own.
    pub fn new(name: &str, version: &str, priority: i32, summary: &str) -> Self {
        Self {
            name: name.to_owned(),
            aliases: Vec::new(),
            summary: summary.to_owned(),
            version: version.to_owned(),
            priority,
            params: Vec::new(),
            priority_synonyms: Vec::new(),
            verbose_synonyms: Vec::new(),
            open_mpi_names: Vec::new(),
        }
    }

    /// Adds another name for it.
    #[must_use]
    pub fn alias(mut self, name: &str) -> Self {
        self.aliases.push(name.to_owned());
        self
    }

    /// Adds a parameter.
    #[must_use]
    pub fn param(mut self, param: Param) -> Self {
        self.params.push(param);
        self
    }

    /// Adds another full name for its automatic `priority` parameter.
    #[must_use]
    pub fn priority_synonym(mut self, full_name: &str) -> Self {
        self.priority_synonyms.push(full_name.to_owned());
        self
    }

    /// Adds another full name for its automatic `verbose` parameter.
    #[must_use]
    pub fn verbose_synonym(mut self, full_name: &str) -> Self {
        self.verbose_synonyms.push(full_name.to_owned());
        self
    }

    /// Says that it stands for `name` in Open MPI's `list` (`btl`, `pml` or `mtl`), for `mca_compat=ompi`.
    #[must_use]
    pub fn open_mpi_name(mut self, list: &str, name: &str) -> Self {
        self.open_mpi_names.push((list.to_owned(), name.to_owned()));
        self
    }
}
