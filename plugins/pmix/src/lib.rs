//! Exchanges mca cards through PMIx.
