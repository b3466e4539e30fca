//! Everything that reaches stdout and stderr.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mca_core::Log;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::failure::Failure;

/// Runs shorter than this show no progress line.
const LONG_RUN: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

/// The folder of a job that `--np` started.
static JOB_FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
static PROGRESS_SHOWN: AtomicBool = AtomicBool::new(false);

pub(crate) fn start(job_folder: Option<PathBuf>) {
    let _ = JOB_FOLDER.set(job_folder);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ToStderr));
}

pub(crate) fn fail(failure: Failure) -> ExitCode {
    say("error", &failure.message);
    ExitCode::from(failure.code)
}

/// Prints a warning or an error, unless another rank of `--np` has printed the same.
fn say(label: &str, message: &str) {
    if let Some(Some(folder)) = JOB_FOLDER.get() {
        let mut hasher = DefaultHasher::new();
        (label, message).hash(&mut hasher);
        let mark = folder.join(format!("said-{:x}", hasher.finish()));
        // Held until the message is out, so that no rank ends the job before then.
        if let Ok(mut mark) = File::options().create(true).append(true).open(mark)
            && mark.lock().is_ok()
        {
            if mark.metadata().is_ok_and(|mark| mark.len() == 0) {
                print(label, message);
                let _ = mark.write_all(b"\n");
            }
            return;
        }
    }
    print(label, message);
}

fn print(label: &str, message: &str) {
    let mut line = format!("{label}: ");
    for c in message.chars() {
        match c.is_control() && c != '\n' {
            true => line.extend(c.escape_default()),
            false => line.push(c),
        }
    }
    line.push('\n');
    clear_progress();
    to_stderr(&line);
}

fn to_stderr(text: &str) {
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn clear_progress() {
    if PROGRESS_SHOWN.swap(false, Ordering::Relaxed) {
        to_stderr(CLEAR_LINE);
    }
}

pub(crate) fn result(text: &str) -> Result<(), Failure> {
    clear_progress();
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        // A reader such as `head` has all it wants; a full disk is another matter.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::usage(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

/// One line on a terminal that says what a long run is doing.
#[derive(Debug)]
pub(crate) struct Progress {
    started: Instant,
    next_draw: Option<Duration>,
}

impl Progress {
    pub(crate) fn new(wanted: bool) -> Self {
        Self {
            started: Instant::now(),
            next_draw: (wanted && io::stderr().is_terminal()).then_some(LONG_RUN),
        }
    }

    pub(crate) fn show(&mut self, doing: fmt::Arguments<'_>) {
        let elapsed = self.started.elapsed();
        if self.next_draw.is_some_and(|due| elapsed >= due) {
            self.next_draw = Some(elapsed + REDRAW);
            PROGRESS_SHOWN.store(true, Ordering::Relaxed);
            to_stderr(&format!("{CLEAR_LINE}[{} s] {doing} ", elapsed.as_secs()));
        }
    }
}

/// A bar that is filled for `done` of `all`.
pub(crate) fn bar(done: usize, all: usize) -> String {
    const WIDTH: usize = 20;
    let filled = "#".repeat(WIDTH * done / all.max(1));
    format!("[{filled:-<WIDTH$}]")
}

/// Shows the libraries' log events. Their `_verbose` parameters decide which ones they emit.
struct ToStderr;

impl<S: Subscriber> Layer<S> for ToStderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        match *event.metadata().level() {
            Level::ERROR | Level::WARN => say("warning", &message),
            _ if event.metadata().target() != Log::TARGET => {}
            _ => print(&format!("log {}", std::process::id()), &message),
        }
    }
}
