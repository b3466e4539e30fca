//! InfiniBand partition keys.

/// The bit of a full member. Two limited members cannot talk.
const FULL: u16 = 0x8000;

/// The slot to use of a port's table: the first full member's, or else the first that is in use.
pub(super) fn choose(table: impl Iterator<Item = u16>) -> Option<u16> {
    let used = (0..).zip(table).filter(|&(_, key)| key & !FULL != 0);
    Some(used.min_by_key(|&(_, key)| key & FULL == 0)?.0)
}

/// Whether ports with these keys take each other's packets.
pub(crate) fn can_talk(ours: u16, theirs: u16) -> bool {
    (ours ^ theirs) & !FULL == 0 && (ours | theirs) & FULL != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_members_key_comes_before_a_limited_one_and_empty_slots_are_passed_over() {
        assert_eq!(
            choose([0x7fff, 0x8000, 0x8012, 0xffff].into_iter()),
            Some(2)
        );
        assert_eq!(choose([0, 0x0012, 0x7fff].into_iter()), Some(1));
        assert_eq!(choose([0, 0x8000].into_iter()), None);
    }

    #[test]
    fn two_ends_need_one_partition_and_a_full_member() {
        let pairs = [(0x8012, 0x0012), (0x0012, 0x0012), (0x8012, 0x8013)];
        assert_eq!(pairs.map(|(a, b)| can_talk(a, b)), [true, false, false]);
    }
}
