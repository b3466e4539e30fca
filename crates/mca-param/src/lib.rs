//! Typed, layered parameters that remember where each value came from.
