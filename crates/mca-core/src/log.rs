//! Logging that obeys the `verbose` parameters.

use std::fmt;
use std::sync::{Arc, OnceLock};

use mca_param::Params;
use tracing::Level;

/// The verbosity of one component or framework, for [`log!`](crate::log!). Cheap to clone.
///
/// | `verbose` | `tracing` events |
/// |---|---|
/// | -1 | none |
/// | 0, the default | `ERROR`, `WARN` |
/// | 1 to 39 | and `INFO` |
/// | 40 to 79 | and `DEBUG` |
/// | 80 to 100 | and `TRACE` |
///
/// In a program with no `tracing` subscriber, each error and warning goes once to stderr instead.
/// The default has no name, and verbosity 0.
#[derive(Debug, Clone, Default)]
pub struct Log {
    name: Arc<str>,
    verbosity: i32,
    speaker: Arc<OnceLock<String>>,
}

impl Log {
    /// The `tracing` target of every event that [`log!`](crate::log!) lets through. The parameters have already
    /// chosen them, so a subscriber should show this target at every level.
    pub const TARGET: &'static str = "mca";

    /// Obeys `<framework>_base_verbose`.
    pub fn framework(params: &Params, framework: &str) -> Self {
        Self {
            name: framework.into(),
            verbosity: params
                .get(&format!("{framework}_base_verbose"))
                .unwrap_or(0),
            speaker: params.speaker().clone(),
        }
    }

    /// Obeys `<framework>_<component>_verbose` if that is set, else `<framework>_base_verbose`.
    pub fn component(params: &Params, framework: &str, component: &str) -> Self {
        let own = format!("{framework}_{component}_verbose");
        let verbosity = params.get(&own).ok().filter(|_| params.is_set(&own));
        let base = Self::framework(params, framework);
        Self {
            name: format!("{framework}/{component}").into(),
            verbosity: verbosity.unwrap_or(base.verbosity),
            ..base
        }
    }

    /// For what concerns no one framework. It has no name, and obeys `transport_base_verbose`.
    ///
    /// Unstable.
    pub fn general(params: &Params) -> Self {
        Self {
            name: "".into(),
            ..Self::framework(params, "transport")
        }
    }

    /// `framework` or `framework/component`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What its lines begin with: the host and rank, in a job, and its name.
    pub fn prefix(&self) -> impl fmt::Display {
        let parts = [self.speaker.get().map_or("", String::as_str), &self.name];
        let parts = parts.into_iter().filter(|part| !part.is_empty());
        fmt::from_fn(move |f| parts.clone().try_for_each(|part| write!(f, "{part}: ")))
    }

    /// Whether events of `level` are wanted.
    #[inline]
    pub fn enabled(&self, level: Level) -> bool {
        self.verbosity
            >= match level {
                Level::TRACE => 80,
                Level::DEBUG => 40,
                Level::INFO => 1,
                _ => 0,
            }
    }
}

/// Emits a `tracing` event if a [`Log`] wants its level: `log!(log, DEBUG, "bound to {address}")`.
#[macro_export]
macro_rules! log {
    ($log:expr, $level:ident, $($message:tt)+) => {{
        let log: &$crate::Log = &$log;
        let level = $crate::__private::tracing::Level::$level;
        if log.enabled(level) {
            match ::std::format_args!("{}{}", log.prefix(), ::std::format_args!($($message)+)) {
                message if $crate::stderr::takes(level) => {
                    $crate::stderr::print_once(level, message)
                }
                message => $crate::__private::tracing::event!(
                    target: $crate::Log::TARGET,
                    $crate::__private::tracing::Level::$level,
                    "{message}"
                ),
            }
        }
    }};
}
