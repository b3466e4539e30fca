//! Contexts. `mca_transport.Context` adds the Python forms of arguments and results.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use mca_runtime::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::endpoint::Endpoint;
use crate::store::Meeting;
use crate::{errors, logs, settle};

/// How often a join looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "mca_transport._native")]
pub(crate) struct Context(Arc<mca_runtime::Context>);

fn without_gil<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<T> {
    let result = py.detach(call);
    settle(py);
    result.map_err(|error| errors::of(py, &error))
}

fn json(choice: &mca_runtime::Choice) -> PyResult<String> {
    serde_json::to_string(choice).map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

#[pymethods]
impl Context {
    #[new]
    fn new(
        py: Python<'_>,
        params: Vec<(String, String)>,
        defaults: Vec<(String, String)>,
        application: Option<&str>,
        gpu: Option<&str>,
    ) -> PyResult<Self> {
        logs::start();
        without_gil(py, || {
            let mut builder = mca_runtime::Context::builder();
            if let Some(name) = application {
                builder = builder.application(name);
            }
            if let Some(gpu) = gpu {
                builder = builder.gpu(gpu);
            }
            for (name, value) in params {
                builder = builder.set(name, value);
            }
            for (name, value) in defaults {
                builder = builder.default_value(name, value);
            }
            Ok(Self(Arc::new(builder.build()?)))
        })
    }

    fn param(&self, name: &str) -> Option<&str> {
        self.0.params().text(name)
    }

    fn choose(&self, py: Python<'_>) -> PyResult<(String, Option<String>)> {
        let choice = without_gil(py, || self.0.choose())?;
        Ok((json(&choice)?, choice.degraded().map(str::to_owned)))
    }

    fn choose_ip(&self, py: Python<'_>) -> PyResult<(String, u32)> {
        let ip = without_gil(py, || self.0.choose_ip())?;
        let scope = match ip.socket_addr(0) {
            std::net::SocketAddr::V6(address) => address.scope_id(),
            std::net::SocketAddr::V4(_) => 0,
        };
        Ok((json(ip.choice())?, scope))
    }

    fn open(&self, py: Python<'_>, progress_thread: bool) -> PyResult<Endpoint> {
        without_gil(py, || {
            Endpoint::new(&self.0, self.0.open()?, None, progress_thread)
        })
    }

    /// A bootstrap cannot be interrupted, so it runs on a thread that Ctrl-C can leave behind.
    fn join(&self, py: Python<'_>, progress_thread: bool) -> PyResult<Endpoint> {
        let (context, (sender, mut receiver)) = (Arc::clone(&self.0), mpsc::channel());
        let thread = std::thread::Builder::new().name("mca-join".into());
        let thread = thread.spawn(move || drop(sender.send(context.join())))?;
        let job = loop {
            let waiter = &mut receiver;
            match py.detach(move || waiter.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(job) => break job,
                Err(_) if thread.is_finished() => {
                    break (receiver.recv())
                        .map_err(|_| PyRuntimeError::new_err("mca has panicked"))?;
                }
                Err(_) => py.check_signals()?,
            }
            settle(py);
        };
        without_gil(py, || {
            let (_, job) = (thread.join(), job?);
            Endpoint::new(
                &self.0,
                job.endpoint,
                Some((job.rank, job.size)),
                progress_thread,
            )
        })
    }

    fn join_through(
        &self,
        py: Python<'_>,
        rank: u32,
        size: u32,
        store: Py<PyAny>,
    ) -> PyResult<Endpoint> {
        let mut exchange = without_gil(py, || Meeting::new(&self.0, rank, size, store))?;
        let joined = without_gil(py, || {
            let job = self.0.join_through(&mut exchange)?;
            Endpoint::new(&self.0, job.endpoint, Some((rank, size)), false)
        });
        exchange.raised().map_or(joined, Err)
    }
}
