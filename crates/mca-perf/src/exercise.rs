//! What a measurement repeats.

use mca_runtime::{Endpoint, Error};

/// One rank's part of something to time.
pub(crate) trait Exercise {
    /// Does it `count` times. At rank 0 it returns only when the last has reached the other end.
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error>;
}
