//! The components that come with it. Each can do every collective, so each can be forced.

mod direct;
mod flat;
mod hier;
mod ring;
mod team;
mod tree;
