//! Engines over a simulated network and clock.

mod cases;
mod cluster;
mod net;
mod schedule;
