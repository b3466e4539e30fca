//! Tokens, and the encryption of cards on their way between ranks. The cryptography is `snow`'s and RustCrypto's.
//!
//! Rank 0 makes a [`Leader`] and publishes its public key. Each other rank answers as a [`Follower`], which gives the two
//! a [`Channel`]. Where all ranks read one store, rank 0 hands out a [`JobKey`] over those channels.

mod channel;
mod job_key;
mod token;

pub use channel::{BadFrame, Channel, Follower, HANDSHAKE_LEN, Leader, PublicKey};
pub use job_key::JobKey;
pub use token::Token;
