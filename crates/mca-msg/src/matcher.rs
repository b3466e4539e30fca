//! Pairs messages with receives, oldest first, at a cost that does not grow with their number.
//!
//! Most traffic matches the oldest entry, so both queues look there first and hash only on a miss.

mod aside;
mod chains;
mod posted;
mod unexpected;

pub(crate) use aside::SetAside;
pub(crate) use posted::Posted;
pub(crate) use unexpected::{Arrival, Body, Unexpected};

#[cfg(test)]
mod tests;
