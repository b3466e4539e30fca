//! The program in the README of release 0.1.

include!("../../released/readme.rs");
