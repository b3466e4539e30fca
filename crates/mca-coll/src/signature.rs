//! Tags. Each says which of the group's collectives its message is for, and what its sender takes that to be.

use crate::collective::{Collective, Element, Kind, Reduction};

/// The bits that number the collective. A receive compares only these, so that it meets a sender who disagrees.
pub(crate) const SEQUENCE: u64 = !0 << SIGNATURE_BITS;
const SIGNATURE_BITS: u32 = 44;

/// A hash that is the same in every process.
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(crate) fn mix_text(hash: u64, text: &str) -> u64 {
    text.bytes().map(u64::from).fold(hash, mix)
}

/// `rest` is a hash of all else that ranks must agree on.
pub(crate) fn signature(it: Collective, rest: u64) -> u64 {
    (it.kind as u64) << 40 | (it.element as u64) << 36 | (it.reduction as u64) << 32 | rest >> 32
}

#[inline]
pub(crate) fn tag(number: u64, signature: u64) -> u64 {
    number << SIGNATURE_BITS | signature
}

/// What a tag's sender called, but for the root.
pub(crate) fn collective_in(tag: u64) -> Option<Collective> {
    let field = |shift: u32| (tag >> shift & 15) as usize;
    let collective =
        Collective::new(*Kind::ALL.get(field(40))?).element(*Element::ALL.get(field(36))?);
    Some(collective.reduction(*Reduction::ALL.get(field(32))?))
}
