//! Swapping cards through one of torch's stores. Anyone may read it, so they are sealed.

use std::time::Duration;

use mca_runtime::mca_core::Exchange;
use mca_runtime::{BootstrapError, Context, Error};
use mca_seal::{Gatherer, Store, Token};
use pyo3::prelude::*;

pub(crate) struct Meeting {
    rank: u32,
    size: u32,
    gatherer: Gatherer,
    store: Torch,
}

struct Torch {
    store: Py<PyAny>,
    raised: Option<PyErr>,
}

impl Meeting {
    pub(crate) fn new(
        context: &Context,
        rank: u32,
        size: u32,
        store: Py<PyAny>,
    ) -> Result<Self, Error> {
        let path = context
            .params()
            .text("transport_token_file")
            .filter(|path| !path.is_empty());
        let token = path
            .map(Token::from_file)
            .transpose()
            .map_err(Error::Usage)?;
        Ok(Self {
            rank,
            size,
            gatherer: Gatherer::new(rank, size, token),
            store: Torch {
                store,
                raised: None,
            },
        })
    }

    /// What the store has raised, which is then why the join failed.
    pub(crate) fn raised(self) -> Option<PyErr> {
        self.store.raised
    }
}

impl Exchange for Meeting {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn all_gather(&mut self, own: &[u8], _: Duration) -> Result<Vec<Vec<u8>>, BootstrapError> {
        self.gatherer
            .all_gather(&mut self.store, own)
            .map_err(BootstrapError::Failed)
    }
}

impl Torch {
    fn call<T>(
        &mut self,
        call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, String> {
        Python::attach(|py| call(self.store.bind(py))).map_err(|error| {
            self.raised = Some(error);
            "the store has raised an exception".into()
        })
    }
}

impl Store for Torch {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), String> {
        self.call(|store| store.call_method1("set", (key, value)).map(drop))
    }

    /// Its gets wait.
    fn fence(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn get(&mut self, keys: &[String]) -> Result<Vec<Vec<u8>>, String> {
        self.call(|store| store.call_method1("multi_get", (keys,))?.extract())
    }
}
