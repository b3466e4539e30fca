//! The C table through which transports are loaded at run time.
