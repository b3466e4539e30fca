//! TCP transport for mca.
