//! Rank 0's notice in the store.

use std::io;

use mca_core::Patience;

use crate::protocol::{Notice, PROMPT};
use crate::store::Store;

/// It is emptied on drop, so that a later start does not call a port that may by then be someone else's.
pub(super) struct Posted {
    store: Store,
    key: String,
}

impl Posted {
    pub(super) fn new(
        mut store: Store,
        key: String,
        notice: &Notice,
        patience: &mut Patience,
    ) -> io::Result<Self> {
        let notice = postcard::to_stdvec(notice).map_err(io::Error::other)?;
        store.set(&key, &notice, patience)?;
        Ok(Self { store, key })
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let (Self { store, key }, mut patience) = (self, Patience::new(PROMPT));
        // Reading it back shows that the store has done so before the next notice comes.
        let _ = store
            .set(key, &[], &mut patience)
            .and_then(|()| store.get(key, &mut patience));
    }
}
