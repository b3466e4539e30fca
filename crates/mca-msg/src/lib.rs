//! Tag matching, rendezvous, striping and flow control over any link.
