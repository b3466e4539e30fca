//! Groups and collectives. It uses only what `mca-runtime` gives to any program.
//!
//! ```
//! use mca_coll::{Collective, Group, Reduction};
//! use mca_runtime::{Buffer, Context};
//!
//! let context = Context::builder().set("transport", "shm").build()?;
//! let mut job = context.join()?;
//! let (mut world, endpoint) = (Group::of_job(&context, &mut job, "world")?, &mut job.endpoint);
//!
//! let mut loss = [0.25f32];
//! world.allreduce(endpoint, &mut loss, Reduction::Average)?;
//!
//! // The same as a request, which goes on whenever the endpoint makes progress.
//! let sum = Collective::allreduce(Reduction::Sum).of::<f32>();
//! let request = endpoint.spawn(world.task(sum, (), Buffer::typed(vec![1.0f32; 1000]))?);
//! let (_, sums) = endpoint.wait(request).into_result()?;
//! assert_eq!(sums.as_slice::<f32>().unwrap()[999], job.size as f32);
//! # Ok::<(), mca_runtime::Error>(())
//! ```

mod algorithms;
mod collective;
mod framework;
mod group;
mod memory;
mod planner;
mod reduce;
mod revoke;
mod roll;
mod run;
mod schedule;
mod signature;

pub use collective::{Collective, Element, Item, Kind, Reduction};
pub use framework::{Algorithm, CollFramework};
pub use group::{Group, Places};
pub use half::{bf16, f16};
pub use memory::Data;
pub use run::Run;
pub use schedule::{Call, Piece, Schedule};
