//! Log lines, on their way to `logging`. The `tracing` here is this module's own copy.

use std::fmt;
use std::sync::Once;

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::pile::{Node, Pile};

/// They are made under the endpoint's lock, where the GIL must not be taken.
static LINES: Pile<(Level, String)> = Pile::new();

struct Keeper;

impl<S: Subscriber> Layer<S> for Keeper {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, text: &dyn fmt::Debug| {
            LINES.push(Node::new((*event.metadata().level(), format!("{text:?}"))));
        });
    }
}

/// Not on import, since the commands bring subscribers of their own.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let _ =
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Keeper));
    });
}

pub(crate) fn take() -> impl Iterator<Item = (Level, String)> {
    Vec::from_iter(LINES.take().map(|node| node.value))
        .into_iter()
        .rev()
}

#[inline]
pub(crate) fn forward(py: Python<'_>) {
    for (level, text) in take() {
        let number = match level {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let logger = py
            .import("logging")
            .and_then(|it| it.call_method1("getLogger", ("mca_transport",)));
        if let Err(error) = logger.and_then(|logger| logger.call_method1("log", (number, text))) {
            error.write_unraisable(py, None);
        }
    }
}
