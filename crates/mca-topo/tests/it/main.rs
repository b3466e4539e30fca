//! Tests of what `mca-topo` exports.

mod files;
mod launchers;
mod live;
mod real_machines;
