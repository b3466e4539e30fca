//! From the processes' cards to one answer, or one error, that every process derives alike.

mod agree;
mod card;
mod check;
mod classes;
mod port;
mod prospect;
mod route;
mod survey;

pub use agree::{AgreeError, Agreement, agree};
pub use card::{Card, CardError};
pub use check::{Check, Problem, check};
pub use port::Port;
pub(crate) use port::{Claim, Standing, needed_routes};
pub use prospect::Prospect;
pub use route::{Route, RouteLane, route};
pub(crate) use survey::Survey;
