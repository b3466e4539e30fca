//! Everything that reaches stdout and stderr.
//!
//! Names come from files that others wrote, so text is stripped of its power over a terminal here,
//! in one place.

mod diagnostics;
mod table;

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub(crate) use diagnostics::{forward_logs, warn};
pub(crate) use table::{Cell, Table};

use crate::failure::Failure;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

/// A command's result, gathered and then written at once.
pub(crate) struct Output {
    text: String,
    wants_json: bool,
    coloured: bool,
    /// The terminal's width. Into a pipe a row stays one line, for `grep`.
    width: Option<usize>,
}

impl Output {
    pub(crate) fn new(wants_json: bool) -> Self {
        Self {
            text: String::new(),
            wants_json,
            coloured: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            width: terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into()),
        }
    }

    /// Whether `--json` was given.
    pub(crate) fn wants_json(&self) -> bool {
        self.wants_json
    }

    /// One line of plain text.
    pub(crate) fn line(&mut self, text: impl AsRef<str>) {
        self.styled(PLAIN, text);
    }

    /// One line in one style.
    pub(crate) fn styled(&mut self, style: Style, text: impl AsRef<str>) {
        self.span(style, &printable(text.as_ref()));
        self.text.push('\n');
    }

    /// A title, set off from what came before.
    pub(crate) fn heading(&mut self, text: impl AsRef<str>) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.styled(HEADING, text);
    }

    /// Text for another program to read, already quoted for it.
    pub(crate) fn verbatim(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).expect("reports have only string keys");
        self.text.push_str(&json);
        self.text.push('\n');
    }

    fn span(&mut self, style: Style, text: &str) {
        let style = if self.coloured { style } else { PLAIN };
        let _ = write!(self.text, "{style}{text}{style:#}");
    }

    /// Writes the result, then the failure if there is one, and gives the exit code.
    pub(crate) fn finish(mut self, mut result: Result<(), Failure>) -> ExitCode {
        if let Err(failure) = &result
            && failure.code == 1
            && self.wants_json
            && self.text.is_empty()
        {
            self.json(&serde_json::json!({ "error": failure.message }));
        }
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(self.text.as_bytes());
        // A reader such as `head` has all it wants; a full disk is another matter.
        if let Err(error) = written.and_then(|()| stdout.flush())
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            result = Err(Failure::usage(format!("cannot write the result: {error}")));
        }
        result.map_or_else(
            |failure| {
                diagnostics::error(&failure.message);
                ExitCode::from(failure.code)
            },
            |()| ExitCode::SUCCESS,
        )
    }
}

/// `text` with control characters spelt out, as `\u{1b}` or `\n`.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let unprintable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !text.contains(unprintable) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if unprintable(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}
