//! Runs the `mca-info` binary as a user would.

mod administrators;
mod bad_input;
mod cluster;
mod commands;
mod export;
mod gpus;
mod imports;
mod live;
mod losses;
mod machines;
mod one_plan;
mod open_mpi;
mod params;
mod plans;
mod profiles;
mod settings;
mod support;
mod xml;
