//! The `accelerator` framework: from a program's name for a GPU to its place on the bus.

use mca_param::Params;

use crate::framework::{Component, Framework, Selection};
use crate::machine::PciAddress;

/// The `accelerator` framework.
#[derive(Debug)]
pub enum AcceleratorFramework {}

impl Framework for AcceleratorFramework {
    const NAME: &'static str = "accelerator";
    const SELECTION: Selection = Selection::Multiple;
    type Component = dyn Accelerator;
}

/// A GPU vendor's naming of devices.
pub trait Accelerator: Component {
    /// The PCI address of the device that this process calls `gpu`: an ordinal or a UUID.
    ///
    /// The error says why it is not known, and the remedy.
    fn locate(&self, gpu: &str, params: &Params) -> Result<PciAddress, String>;
}
