//! Loads real plugin files, built from C and from Rust.

mod alike;
mod conformance;
mod extensions;
mod growth;
mod loading;
mod support;
mod warnings;
