//! UCX transport for mca.
