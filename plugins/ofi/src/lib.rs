//! libfabric transport for mca.
