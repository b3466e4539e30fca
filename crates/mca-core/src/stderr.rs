//! Where warnings go in a program that has no `tracing` subscriber.
//!
//! Unstable: a plugin logs with [`log!`](crate::log!), which comes here by itself.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use tracing::Level;
use tracing::subscriber::NoSubscriber;

/// How many lines are remembered. An older one may be printed again, so that no new one is lost.
const REMEMBERED: usize = 1024;

/// The hashes of the latest lines. There is one stderr, so all contexts share this.
static PRINTED: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());

/// Whether events of this thread go to no subscriber.
fn is_unsubscribed() -> bool {
    tracing::dispatcher::get_default(|dispatch| dispatch.is::<NoSubscriber>())
}

/// Whether an event of `level` is for [`print_once`] rather than for `tracing`.
#[inline]
pub fn takes(level: Level) -> bool {
    level <= Level::WARN && is_unsubscribed()
}

/// Prints a message, unless the same one has been printed already.
#[cold]
pub fn print_once(level: Level, message: fmt::Arguments<'_>) {
    let mut line = String::from(match level {
        Level::ERROR => "mca: error: ",
        Level::WARN => "mca: warning: ",
        _ => "mca: ",
    });
    // Peers and files supply parts of it, and must not drive the terminal.
    for c in message.to_string().chars() {
        match c.is_control() && c != '\n' {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line.push('\n');
    if is_new(&line) {
        // With stderr gone there is nobody left to tell.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

fn is_new(line: &str) -> bool {
    let mut hasher = DefaultHasher::new();
    line.hash(&mut hasher);
    let hash = hasher.finish();
    let mut printed = PRINTED.lock().unwrap_or_else(PoisonError::into_inner);
    if printed.contains(&hash) {
        return false;
    }
    printed.truncate(REMEMBERED - 1);
    printed.push_front(hash);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_no_new_line_is_lost() {
        for number in 0..3 * REMEMBERED {
            assert!(is_new(&number.to_string()));
            assert!(!is_new(&number.to_string()));
        }
        assert_eq!(PRINTED.lock().unwrap().len(), REMEMBERED);
    }
}
