//! CONTRIBUTING.md has the rules for pages and their code blocks.

mod blocks;
mod commands;
mod links;
mod page;
