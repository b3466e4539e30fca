//! Frameworks and their components, in the sense of Open MPI's MCA.

use std::any::Any;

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

/// A job that interchangeable components can do.
pub trait Framework: 'static {
    /// The name of its selection list and the prefix of its parameters. It holds no `_`.
    const NAME: &'static str;
    /// How many components are used at once.
    const SELECTION: Selection;
    /// The trait object that its components implement.
    type Component: Component + ?Sized;

    /// Parameters of the framework itself, named without the prefix.
    fn params() -> Vec<Param> {
        Vec::new()
    }
}

/// What every plugin of every framework implements.
pub trait Component: Send + Sync + 'static {
    /// Name, priority and parameters. It has no side effects and loads no library.
    fn describe(&self) -> Description;
}

/// What a component says of itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// The name used in lists and parameter names.
    pub name: String,
    /// One line for listings.
    pub summary: String,
    /// The component's own version.
    pub version: String,
    /// The default of its `priority` parameter; the higher wins.
    pub priority: i32,
    /// Its parameters, named without the `framework_component_` prefix.
    pub params: Vec<Param>,
}

impl Description {
    /// A component with no parameters of its own.
    pub fn new(name: &str, version: &str, priority: i32, summary: &str) -> Self {
        Self {
            name: name.to_owned(),
            summary: summary.to_owned(),
            version: version.to_owned(),
            priority,
            params: Vec::new(),
        }
    }

    /// Adds a parameter.
    #[must_use]
    pub fn param(mut self, param: Param) -> Self {
        self.params.push(param);
        self
    }
}

/// One use of [`register!`].
pub struct Registration {
    /// The framework's name.
    pub framework: &'static str,
    /// Makes an `Arc<F::Component>`.
    pub make: fn() -> Box<dyn Any + Send + Sync>,
}

inventory::collect!(Registration);

/// Registers a component with a framework: `register!(TransportFramework, Tcp);`.
///
/// The linker drops a crate that nothing names, so a program adds `use plugin as _;`.
#[macro_export]
macro_rules! register {
    ($framework:ty, $component:expr) => {
        $crate::__private::inventory::submit! {
            $crate::__private::Registration {
                framework: <$framework as $crate::Framework>::NAME,
                make: || {
                    let component: ::std::sync::Arc<<$framework as $crate::Framework>::Component> =
                        ::std::sync::Arc::new($component);
                    ::std::boxed::Box::new(component)
                },
            }
        }
    };
}
