//! Measures and verifies messaging over the chosen transport.

fn main() {}
