//! One key for all ranks, so that each card is stored once.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};

use crate::channel::Channel;

/// A random key that all ranks of a job share.
pub(crate) struct JobKey([u8; 32]);

impl JobKey {
    /// Makes one, at rank 0.
    pub(crate) fn new() -> Result<Self, String> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| format!("no random numbers: {error}"))?;
        Ok(Self(key))
    }

    /// The message that hands it to a follower.
    pub(crate) fn send(&self, channel: &mut Channel) -> Result<Vec<u8>, String> {
        channel.seal(&self.0)
    }

    /// The key in such a message.
    pub(crate) fn receive(channel: &mut Channel, message: &[u8]) -> Option<Self> {
        channel.open(message)?.try_into().ok().map(Self)
    }

    /// Encrypts what a rank says in a round. It must say only one thing in each.
    pub(crate) fn seal(&self, rank: u32, round: u64, plain: &[u8]) -> Option<Vec<u8>> {
        self.cipher().encrypt(&nonce(rank, round), plain).ok()
    }

    /// `None` unless that rank sealed this in that round.
    pub(crate) fn open(&self, rank: u32, round: u64, sealed: &[u8]) -> Option<Vec<u8>> {
        self.cipher().decrypt(&nonce(rank, round), sealed).ok()
    }

    fn cipher(&self) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new(&self.0.into())
    }
}

fn nonce(rank: u32, round: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&rank.to_le_bytes());
    nonce[4..].copy_from_slice(&round.to_le_bytes());
    nonce.into()
}

#[test]
fn a_card_opens_only_for_its_job_rank_and_round() {
    let [key, other] = [(); 2].map(|()| JobKey::new().unwrap());
    let sealed = key.seal(1, 2, b"card").unwrap();
    assert_eq!(key.open(1, 2, &sealed).unwrap(), b"card");
    for (key, rank, round) in [(&other, 1, 2), (&key, 2, 2), (&key, 1, 1)] {
        assert_eq!(key.open(rank, round, &sealed), None);
    }
}
