//! Bytes that differ for every message and every place in it, made and checked at copying speed.

use std::fmt;

use crate::failure::Failure;

const BLOCK: usize = 4096;
const NOISE: usize = 256 * 1024;
/// After this many blocks the caller gets a turn, so that its peers do not take it for frozen.
const BLOCKS_PER_TURN: usize = 4096;

/// Which message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Label {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) number: u64,
}

impl Label {
    pub(super) fn new(from: u32, to: u32, number: u64) -> Self {
        Self { from, to, number }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "transfer {} from rank {} to rank {}",
            self.number, self.from, self.to
        )
    }
}

/// Each block of a message is a stretch of this noise, from a place that its label and index give.
pub(super) struct Pattern(Vec<u8>);

/// SplitMix64's finalizer, the same on every host.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

impl Pattern {
    pub(super) fn new() -> Self {
        let words = (0..(NOISE + BLOCK) as u64 / 8).map(|index| mix(index).to_le_bytes());
        Self(words.collect::<Vec<_>>().into_flattened())
    }

    fn block(&self, label: Label, index: usize, len: usize) -> &[u8] {
        let pair = u64::from(label.from) << 32 | u64::from(label.to);
        let start = mix(mix(mix(pair) ^ label.number) ^ index as u64) as usize % NOISE;
        &self.0[start..][..len]
    }

    pub(super) fn make(&self, label: Label, size: usize, mut turn: impl FnMut()) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size);
        for index in 0..size.div_ceil(BLOCK) {
            bytes.extend_from_slice(self.block(label, index, BLOCK.min(size - bytes.len())));
            if (index + 1) % BLOCKS_PER_TURN == 0 {
                turn();
            }
        }
        bytes
    }

    pub(super) fn check(
        &self,
        label: Label,
        bytes: &[u8],
        mut turn: impl FnMut(),
    ) -> Result<(), Failure> {
        for (index, found) in bytes.chunks(BLOCK).enumerate() {
            let expected = self.block(label, index, found.len());
            if found != expected {
                let at = found
                    .iter()
                    .zip(expected)
                    .take_while(|(a, b)| a == b)
                    .count();
                return Err(Failure::failed(format!(
                    "{label} is wrong at byte {} of {}: {:#04x} in place of {:#04x}",
                    index * BLOCK + at,
                    bytes.len(),
                    found[at],
                    expected[at]
                )));
            }
            if (index + 1) % BLOCKS_PER_TURN == 0 {
                turn();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_swapped_blocks_and_another_message_are_all_noticed() {
        let pattern = Pattern::new();
        let label = Label {
            from: 1,
            to: 2,
            number: 3,
        };
        let complaint = |bytes: &[u8]| {
            pattern
                .check(label, bytes, || {})
                .map_err(|it| format!("{it:?}"))
        };
        let mut bytes = pattern.make(label, 3 * BLOCK, || {});
        assert_eq!(complaint(&bytes), Ok(()));
        bytes.rotate_left(BLOCK);
        assert!(complaint(&bytes).is_err());
        bytes.rotate_right(BLOCK);
        bytes[9000] ^= 1;
        assert!(complaint(&bytes).unwrap_err().contains("at byte 9000"));
        for other in [
            Label { from: 0, ..label },
            Label { to: 0, ..label },
            Label { number: 4, ..label },
        ] {
            assert!(complaint(&pattern.make(other, 8, || {})).is_err());
        }
    }
}
