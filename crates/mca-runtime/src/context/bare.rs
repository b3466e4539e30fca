//! A link with no endpoint above it, for the conformance suite.

use mca_core::Opening;
use mca_core::link::{Identity, Link};

use super::Context;
use crate::Error;
use crate::guard::keeping_signals;

impl Context {
    /// Opens what [`Self::choose_on_one_host`] chooses, and nothing else.
    ///
    /// # Errors
    /// If there is no choice, or it will not open.
    #[doc(hidden)]
    pub fn open_bare(&self, identity: Identity) -> Result<Box<dyn Link>, Error> {
        let choice = self.choose_on_one_host()?;
        let mut providers = self.providers.iter();
        let provider = providers.find(|provider| provider.name == choice.transport());
        let provider = provider.expect("only a provider can be chosen");
        let opening = Opening::new(&choice.nic().offer, &self.machine, &self.params, identity);
        Ok(keeping_signals(|| provider.component.open(&opening))?)
    }
}
