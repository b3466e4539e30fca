//! Runs the `mca-info` binary as a user would.
#![allow(dead_code)]

mod support;
