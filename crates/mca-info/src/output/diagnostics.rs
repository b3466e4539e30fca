//! Warnings, errors and log lines, on stderr.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::Write as _;
use std::sync::{Mutex, PoisonError};

use anstyle::Style;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::style::{BAD, FAINT, NOTABLE, printable};

/// Prints a warning, unless the same one has been printed already.
pub(crate) fn warn(message: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let message = message.to_string();
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    if said.insert(message.clone()) {
        print(NOTABLE.bold(), "warning", &message);
    }
}

pub(super) fn error(message: &str) {
    print(BAD.bold(), "error", message);
}

fn print(style: Style, label: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let text = format!("{style}{label}:{style:#} {}\n", lines.join("\n"));
    // With stderr gone there is nobody left to tell.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Shows the libraries' log events. Their `_verbose` parameters decide which ones they emit.
pub(crate) fn forward_logs() {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ToStderr));
}

struct ToStderr;

impl<S: Subscriber> Layer<S> for ToStderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        match *event.metadata().level() {
            Level::ERROR | Level::WARN => warn(message),
            _ => print(FAINT, "log", &(message + &fields)),
        }
    }
}
