//! Telling a group that its collectives cannot finish, so that nobody waits for a rank that has given up.
//!
//! The rank that sees the trouble tells all. Each passes that on to a few more, in case the witness dies too. A notice
//! is all in its tag, and is looked for only by a collective that has had to wait.

use mca_runtime::{Cause, Endpoint, Match, Op, Request, TransferError};

use crate::roll::Roll;

const RANK_BITS: u32 = 24;
pub(crate) const MOST_RANKS: usize = 1 << RANK_BITS;
/// These bits of a notice are those of its group's id.
const CHECK: u64 = !0 << 52;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Trouble {
    Lost,
    Closed,
    Mismatch,
    GaveUp,
}

/// What `witness` has found of `culprit`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notice {
    pub(crate) trouble: Trouble,
    pub(crate) culprit: u32,
    pub(crate) witness: u32,
}

impl Notice {
    fn tag(self, roll: &Roll) -> u64 {
        let ranks = u64::from(self.culprit) << RANK_BITS | u64::from(self.witness);
        roll.id & CHECK | (self.trouble as u64) << (2 * RANK_BITS) | ranks
    }

    /// One that has come.
    pub(crate) fn find(roll: &Roll, endpoint: &mut Endpoint) -> Option<Self> {
        let wanted = Match::any_source(roll.id)
            .mask(CHECK)
            .comm(roll.notice_comm());
        let tag = endpoint.probe(wanted).ok()??.tag;
        let rank = |shift: u32| (tag >> shift) as u32 % MOST_RANKS as u32 % roll.size();
        let troubles = [
            Trouble::Lost,
            Trouble::Closed,
            Trouble::Mismatch,
            Trouble::GaveUp,
        ];
        Some(Self {
            trouble: troubles[(tag >> (2 * RANK_BITS)) as usize % troubles.len()],
            culprit: rank(RANK_BITS),
            witness: rank(0),
        })
    }

    /// The error of a rank that has only heard of it.
    pub(crate) fn error(self, roll: &Roll) -> TransferError {
        let (
            Self {
                culprit, witness, ..
            },
            name,
        ) = (self, &roll.name);
        let failed = |cause| {
            let detail =
                format!("it is rank {culprit} of group {name:?}, and rank {witness} found it gone");
            TransferError::peer_failed(roll.peers[culprit as usize], cause, &detail)
        };
        match self.trouble {
            Trouble::Lost => failed(Cause::Lost),
            Trouble::Closed => failed(Cause::Closed),
            Trouble::Mismatch => TransferError::mismatch(&format!(
                "ranks {culprit} and {witness} of group {name:?} disagree on the operation, type or count of a \
                 collective; the error of rank {witness} says how"
            )),
            Trouble::GaveUp => TransferError::revoked(&format!(
                "rank {culprit} gave up a collective of group {name:?}, which ends all of that group's; make a new group"
            )),
        }
    }

    pub(crate) fn spread(self, roll: &Roll, endpoint: &mut Endpoint) -> Vec<Request> {
        let is_told = |distance: &u32| self.witness == roll.rank || distance.is_power_of_two();
        let ranks = (1..roll.size())
            .filter(is_told)
            .map(|distance| (roll.rank + distance) % roll.size());
        let op = |rank: u32| {
            Op::send(roll.peers[rank as usize], self.tag(roll), Vec::new()).comm(roll.notice_comm())
        };
        ranks.map(|rank| endpoint.submit(op(rank))).collect()
    }
}
