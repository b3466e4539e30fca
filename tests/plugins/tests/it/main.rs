//! Loads real plugin files, built from C and from Rust.

mod alike;
mod conformance;
mod growth;
mod extensions;
mod loading;
mod support;
mod warnings;
