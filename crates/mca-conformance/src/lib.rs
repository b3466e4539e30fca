//! The test suite that every transport plugin must pass.
//!
//! Each case opens a few endpoints in this process, gives each a thread, and drives them through
//! the public API of [`mca_runtime`]. A case fails if it sees a wrong result, if it hangs, or if
//! another transport carried its traffic. The cases named `link::` drive bare links instead, to see
//! that they check secrets and addresses, know what they hold, and renew peers cleanly.
//!
//! ```no_run
//! use mca_conformance::Suite;
//! use mca_runtime::Context;
//!
//! // For a transport of your own, add `.provider(MyTransport)`.
//! let builder = || Context::builder().set("transport_nic_include", "lo");
//! Suite::new("tcp", builder).run().unwrap();
//! ```
//!
//! The `mca-conformance` program runs the same cases on a loadable plugin:
//!
//! ```text
//! mca-conformance mine --mca mca_component_path /opt/mine/lib
//! ```

mod cases;
mod contract;
mod pattern;
mod rank;
mod runner;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mca_runtime::{Builder, Context};

/// The suite, aimed at one transport.
pub struct Suite {
    transport: String,
    builder: Box<dyn Fn() -> Builder + Send + Sync>,
    light: bool,
    deadline: Option<Duration>,
    /// By their settings. A library can take long to find its devices, so cases share these.
    contexts: Mutex<HashMap<runner::Settings, Arc<Context>>>,
    nics: Arc<Mutex<BTreeSet<String>>>,
}

impl Suite {
    /// The suite for the component called `transport`.
    ///
    /// It takes contexts from `builder`, after setting `transport` and what each case tests.
    pub fn new(transport: &str, builder: impl Fn() -> Builder + Send + Sync + 'static) -> Self {
        Self {
            transport: transport.to_owned(),
            builder: Box::new(builder),
            light: false,
            deadline: None,
            contexts: Mutex::default(),
            nics: Arc::default(),
        }
    }

    /// Runs every case with less data and longer deadlines, for an emulated machine.
    #[must_use]
    pub fn light(mut self) -> Self {
        self.light = true;
        self
    }

    /// How long one case may take before it counts as hung. Unless given, 60 seconds, or 300 if light.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    fn limit(&self) -> Duration {
        let usual = Duration::from_secs(if self.light { 300 } else { 60 });
        self.deadline.unwrap_or(usual)
    }

    /// The names of the cases, in the order in which they run.
    pub fn cases() -> impl Iterator<Item = &'static str> {
        let bare = contract::CASES.iter().map(|case| case.0);
        bare.chain(cases::all().map(|case| case.name))
    }

    /// The NICs of the lanes in the cases so far. All ranks are on one host, so that may be loopback alone.
    pub fn nics(&self) -> Vec<String> {
        (self.nics.lock().iter())
            .flat_map(|nics| nics.iter().cloned())
            .collect()
    }

    /// Runs one case.
    ///
    /// # Errors
    /// If it fails or there is no such case. The threads of a case that hangs are left behind.
    pub fn run_case(&self, name: &str) -> Result<(), Failure> {
        let bare = contract::CASES.iter().find(|case| case.0 == name);
        let outcome = match (bare, cases::all().find(|case| case.name == name)) {
            (Some(case), _) => runner::run_bare(self, case),
            (_, Some(case)) => runner::run(self, case),
            _ => Err("there is no such case".to_owned().into()),
        };
        outcome.map_err(|Failure { text, hung }| Failure {
            text: format!("{name} on {}: {text}", self.transport),
            hung,
        })
    }

    /// Runs the cases until one hangs or three have failed, since a broken link would do so in every one.
    ///
    /// # Errors
    /// Each failed case, with its reason.
    pub fn run(&self) -> Result<(), Failure> {
        let (mut texts, mut hung) = (Vec::new(), false);
        for failure in Self::cases().filter_map(|name| self.run_case(name).err()) {
            hung = failure.hung;
            texts.push(failure.text);
            if hung || texts.len() == 3 {
                break;
            }
        }
        if texts.is_empty() {
            return Ok(());
        }
        let text = texts.join("\n");
        Err(Failure { text, hung })
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite")
            .field("transport", &self.transport)
            .field("light", &self.light)
            .finish_non_exhaustive()
    }
}

/// Which cases failed, and why.
#[derive(Clone)]
pub struct Failure {
    text: String,
    hung: bool,
}

impl Failure {
    /// Whether a case missed the deadline. Its threads then still run, and may disturb later cases.
    pub fn is_hang(&self) -> bool {
        self.hung
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self { text, hung: false }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

// The text itself, so that `unwrap` in a test prints something readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}
