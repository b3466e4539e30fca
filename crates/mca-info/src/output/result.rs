//! What a command writes to stdout.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use serde::Serialize;

use super::diagnostics;
use super::style::{HEADING, PLAIN, printable};
use crate::failure::Failure;

/// A command's result, gathered and then written at once.
pub(crate) struct Output {
    pub(super) text: String,
    pub(super) wants_json: bool,
    pub(super) coloured: bool,
    /// The terminal's width. Into a pipe a row stays one line, for `grep`.
    pub(super) width: Option<usize>,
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

    pub(super) fn span(&mut self, style: Style, text: &str) {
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
