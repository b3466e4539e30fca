//! Keeping a forked child out of a library that its parent was using.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The users of a library whose threads and descriptors serve the whole process.
///
/// A child would wait for threads that it does not have, and change what its parent watches.
#[derive(Debug)]
pub struct Claims {
    library: &'static str,
    /// The id of the process that uses it, above the number of its claims.
    state: AtomicU64,
}

/// Held while a library is in use.
#[derive(Debug)]
pub struct Claim(&'static Claims);

impl Claims {
    /// None yet, on the library of this name.
    pub const fn new(library: &'static str) -> Self {
        Self {
            library,
            state: AtomicU64::new(0),
        }
    }

    /// One more, unless this process was forked from one that held any.
    pub fn claim(&'static self) -> Result<Claim, String> {
        let process = u64::from(std::process::id());
        let add = |old: u64| match old as u32 {
            0 => Some(process << 32 | 1),
            _ => (old >> 32 == process).then_some(old + 1),
        };
        match self.state.fetch_update(SeqCst, SeqCst, add) {
            Ok(_) => Ok(Claim(self)),
            Err(old) => Err(format!(
                "{} does not survive a fork, and process {} had it open when it forked this one; \
                 fork before opening an endpoint, or start the child by exec (`spawn` in Python)",
                self.library,
                old >> 32
            )),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.state.fetch_sub(1, SeqCst);
    }
}
