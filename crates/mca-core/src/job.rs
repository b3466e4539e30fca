//! From the processes' cards to one answer, or one error, that every process derives alike.
//!
//! [`Card`] and [`agree`](agree()) are stable. The rest is for the runtime and its commands, and may change.

mod agree;
mod card;
mod check;
mod classes;
mod lineup;
mod pairs;
mod route;
mod standby;
mod survey;

pub use agree::{AgreeError, Agreement, agree};
pub use card::{Card, CardError, PORT_LIMIT};
pub use check::{Check, Problem, check};
pub use lineup::Lineup;
pub use route::{Route, RouteLane, route};
