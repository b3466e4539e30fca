//! The one grammar of include and exclude lists.

mod filter;
mod review;
mod term;

pub use filter::{Filter, ListError, Verdict};
pub use review::Review;
pub use term::Subject;
