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
pub(crate) use internal::*;
pub(crate) use port::{Claim, PortRole, needed_routes};
pub(crate) use survey::Survey;

pub(crate) mod internal {
    pub use super::card::PORT_LIMIT;
    pub use super::check::{Check, Problem, check};
    pub use super::port::{Port, Watch};
    pub use super::prospect::PlannedPort;
    pub use super::route::{Route, RouteLane, route};
}
