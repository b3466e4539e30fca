//! The test suite that every transport plugin must pass.
//!
//! Each case opens a few endpoints in this process, gives each a thread, and drives them through
//! the public API of [`mca_runtime`]. A case fails if it sees a wrong result, if it hangs, or if
//! another transport carried its traffic.
//!
//! ```no_run
//! use mca_conformance::Suite;
//! use mca_runtime::Context;
//!
//! // Add `.provider(MyTransport)` for a plugin that does not register itself.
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
mod pattern;
mod rank;
mod runner;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use mca_runtime::{Builder, Context};

/// The suite, aimed at one transport.
pub struct Suite {
    transport: String,
    builder: Box<dyn Fn() -> Builder + Send + Sync>,
    light: bool,
    /// By their settings. A library can take long to find its devices, so cases share these.
    contexts: Mutex<HashMap<runner::Settings, Arc<Context>>>,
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
            contexts: Mutex::default(),
        }
    }

    /// Runs every case with less data and longer deadlines, for an emulated machine.
    #[must_use]
    pub fn light(mut self) -> Self {
        self.light = true;
        self
    }

    /// The names of the cases, in the order in which they run.
    pub fn cases() -> impl Iterator<Item = &'static str> {
        cases::all().map(|case| case.name)
    }

    /// Runs one case.
    ///
    /// # Errors
    /// If it fails or there is no such case. The threads of a case that hangs are left behind.
    pub fn run_case(&self, name: &str) -> Result<(), Failure> {
        cases::all()
            .find(|case| case.name == name)
            .ok_or_else(|| "there is no such case".to_owned())
            .and_then(|case| runner::run(self, case))
            .map_err(|why| Failure(format!("{name} on {}: {why}", self.transport)))
    }

    /// Runs the cases until three have failed, since a broken link would hang in every one.
    ///
    /// # Errors
    /// Each failed case, with its reason.
    pub fn run(&self) -> Result<(), Failure> {
        let failures: Vec<String> = Self::cases()
            .filter_map(|name| self.run_case(name).err())
            .map(|failure| failure.0)
            .take(3)
            .collect();
        if failures.is_empty() {
            return Ok(());
        }
        Err(Failure(failures.join("\n")))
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
pub struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// The text itself, so that `unwrap` in a test prints something readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}
