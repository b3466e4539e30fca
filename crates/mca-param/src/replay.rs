//! Makes a copy of resolved values from their parts, for a plugin that shares no Rust types with its host.

use crate::param::Param;
use crate::params::{Checked, Entry, Params};
use crate::reading::Scene;
use crate::registry::Declared;
use crate::source::Source;

/// Rebuilds [`Params`] from their parts, in a plugin that shares no Rust types with its host.
///
/// Unstable.
#[derive(Default)]
pub struct Replay(Vec<Entry>);

impl Replay {
    /// Adds a parameter, with the name, text and source of each setting as [`Entry::settings`] gives them.
    ///
    /// It is left out if one of them is not of its kind.
    pub fn add(
        &mut self,
        name: &str,
        framework: String,
        component: Option<String>,
        param: Param,
        settings: impl Iterator<Item = (String, String, Source)>,
    ) {
        let check = |(name, text, source): (String, String, Source)| {
            Some(Checked::new(
                name,
                param.kind().parse(&text)?,
                source,
                &param,
            ))
        };
        let stack: Option<Vec<_>> = settings.map(check).collect();
        if let Some(stack) = stack.filter(|stack| !stack.is_empty()) {
            let declared = Declared {
                framework,
                component,
                param,
            };
            self.0.push(Entry::new(name, declared, stack));
        }
    }

    /// The values. Warnings stay with the host.
    pub fn finish(self) -> Params {
        Params::new(self.0, Vec::new(), Vec::new(), Scene::default())
    }
}
