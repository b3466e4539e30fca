//! Describes a host for NIC selection, live or from a file.
