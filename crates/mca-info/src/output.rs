//! Everything that reaches stdout and stderr.
//!
//! Names come from files that others wrote, so text is stripped of its power over a terminal here,
//! in one place.

mod diagnostics;
mod result;
mod style;
mod table;

pub(crate) use diagnostics::{forward_logs, warn};
pub(crate) use result::Output;
pub(crate) use style::{BAD, FAINT, GOOD, NOTABLE, PLAIN, printable};
pub(crate) use table::{Cell, Table};
