//! Loads real plugin files, built from C and from Rust.

mod alike;
mod conformance;
mod loading;
mod support;
