//! Tokens, and the encryption of cards on their way between ranks. The cryptography is `snow`'s and RustCrypto's.
//!
//! Rank 0 makes a [`Leader`] and publishes its public key. Each other rank answers as a [`Follower`], which gives the two
//! a [`Channel`]. Where all ranks read one store, a [`Gatherer`] hands out one key over those channels.

mod channel;
mod job_key;
mod store;
mod token;

pub use channel::{BadFrame, Channel, Follower, HANDSHAKE_LEN, Leader, PublicKey};
pub use store::{Gatherer, Store};
pub use token::Token;
