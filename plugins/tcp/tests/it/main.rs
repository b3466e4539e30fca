//! The tcp link on real sockets.

mod hosts;
mod offers;
mod strangers;
mod streams;
mod support;
