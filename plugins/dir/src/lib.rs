//! Exchanges mca cards through a shared folder.
