//! Tests of what `mca-topo` exports.

mod cards;
mod files;
mod launchers;
mod live;
mod machines;
