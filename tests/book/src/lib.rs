//! Runs the Rust programs of the README and the manual, as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/async.md")]
mod async_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/collectives.md")]
mod collectives_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
mod embedding_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/first-program.md")]
mod first_program_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gpu.md")]
mod gpu_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/messaging.md")]
mod messaging_md {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/one-sided.md")]
mod one_sided_md {}
