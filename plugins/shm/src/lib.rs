//! Shared-memory transport for mca.
