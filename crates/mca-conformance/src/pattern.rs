//! Message contents that show a lost, repeated or misplaced byte, at the speed of `memcpy`.

use std::sync::LazyLock;

/// A prime, so that no piece size shifts the pattern onto itself.
const PERIOD: usize = 65_521;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise.repeat(2)
});

fn period(seed: u64) -> &'static [u8] {
    &NOISE[(seed % PERIOD as u64) as usize * 7_919 % PERIOD..][..PERIOD]
}

/// The first `len` bytes of the pattern called `seed`.
pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        bytes.extend_from_slice(&period(seed)[..PERIOD.min(len - bytes.len())]);
    }
    bytes
}

/// Panics unless `bytes` is the start of that pattern.
#[track_caller]
pub(crate) fn verify(seed: u64, bytes: &[u8]) {
    let expected = period(seed);
    for (index, piece) in bytes.chunks(PERIOD).enumerate() {
        if !expected.starts_with(piece) {
            let good = piece.iter().zip(expected).take_while(|(a, b)| a == b);
            let (at, len) = (index * PERIOD + good.count(), bytes.len());
            panic!("message {seed}: byte {at} of {len} is wrong");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "byte 70000 of 100000 is wrong")]
    fn one_wrong_byte_is_named() {
        let mut bytes = pattern(3, 100_000);
        verify(3, &bytes);
        bytes[70_000] ^= 1;
        verify(3, &bytes);
    }
}
