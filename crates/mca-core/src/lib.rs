//! Frameworks, the transport provider trait, and NIC selection as pure functions.
