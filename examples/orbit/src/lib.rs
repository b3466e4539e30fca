//! A made-up runtime with its own sockets, names and `codec` framework.

use std::sync::Arc;

use mca_runtime::mca_core::{Component, Description, Framework, Selection};
use mca_runtime::{Builder, Context, mca_abi::Loadable};

/// What the runtime and its listing command both start from.
pub fn builder() -> Builder {
    Context::builder()
        .application("orbit")
        .default_value("transport_nic_exclude", "docker*")
        .component::<Codecs>(Arc::new(Plain))
        .loader::<Codecs>()
}

pub trait Codec: Component {
    fn encode(&self, input: &[u8]) -> Vec<u8>;
}

pub enum Codecs {}
impl Framework for Codecs {
    const NAME: &'static str = "codec";
    const SELECTION: Selection = Selection::Single;
    type Component = dyn Codec;
}

struct Plain;
impl Component for Plain {
    fn describe(&self) -> Description {
        Description::new("plain", "1.0", 10, "Bytes as they are")
    }
}
impl Codec for Plain {
    fn encode(&self, input: &[u8]) -> Vec<u8> {
        input.to_vec()
    }
}

/// Reads `len` bytes, writes at most twice as many, and says how many.
pub type Encode = unsafe extern "C" fn(input: *const u8, len: usize, output: *mut u8) -> usize;

/// What a codec in a file provides.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table {
    pub encode: Option<Encode>,
}

// SAFETY: the table is `repr(C)`, and zero is `None`.
unsafe impl Loadable for Codecs {
    type Table = Table;
    const VERSION: u32 = 1;
    fn adopt(description: Description, table: Table) -> Result<Arc<dyn Codec>, String> {
        let encode = table.encode.ok_or("its table lacks encode")?;
        Ok(Arc::new(Loaded(description, encode)))
    }
}

struct Loaded(Description, Encode);
impl Component for Loaded {
    fn describe(&self) -> Description {
        self.0.clone()
    }
}
impl Codec for Loaded {
    fn encode(&self, input: &[u8]) -> Vec<u8> {
        let mut output = vec![0; 2 * input.len()];
        // SAFETY: the buffers are as `Encode` asks.
        let len = unsafe { self.1(input.as_ptr(), input.len(), output.as_mut_ptr()) };
        output.truncate(len);
        output
    }
}
