//! The tcp link on real sockets.

mod hosts;
mod offers;
mod pacing;
mod renewal;
mod strangers;
mod streams;
mod support;
