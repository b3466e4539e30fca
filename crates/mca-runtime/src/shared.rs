//! An endpoint that tasks and threads share.

mod bell;
mod drive;
mod driver;
mod handle;
mod lock;
mod machine;
mod pending;

pub use self::driver::Driver;
pub use self::handle::Handle;
pub use self::lock::Turn;
pub use self::pending::Pending;

/// What [`lock`] is built from. Its model test puts loom's types in their place.
mod sync {
    pub(super) use std::sync::atomic::AtomicUsize;
    pub(super) use std::sync::{Mutex, MutexGuard};
    pub(super) use std::thread::yield_now;
}
