//! The ranks that take part in one stage of a collective.

use crate::schedule::Call;

/// Places count round a ring, from this rank.
pub(super) struct Team {
    ranks: Vec<u32>,
    pub(super) me: usize,
}

impl Team {
    /// `None` if this rank is not among them.
    pub(super) fn of(call: &Call<'_>, ranks: Vec<u32>) -> Option<Self> {
        let me = ranks.iter().position(|&rank| rank == call.rank())?;
        Some(Self { ranks, me })
    }

    pub(super) fn all(call: &Call<'_>) -> Self {
        let (ranks, me) = ((0..call.size()).collect(), call.rank() as usize);
        Self { ranks, me }
    }

    /// The same ring, in which `root` has place 0.
    pub(super) fn led_by(mut self, root: u32) -> Self {
        let at = self
            .ranks
            .iter()
            .position(|&rank| rank == root)
            .unwrap_or(0);
        self.ranks.rotate_left(at);
        self.me = (self.me + self.size() - at) % self.size();
        self
    }

    pub(super) fn size(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn rank(&self, place: usize) -> u32 {
        self.ranks[place % self.size()]
    }

    pub(super) fn place_before(&self, steps: usize) -> usize {
        (self.me + self.size() - steps % self.size()) % self.size()
    }

    pub(super) fn after(&self, steps: usize) -> u32 {
        self.rank(self.me + steps)
    }

    pub(super) fn before(&self, steps: usize) -> u32 {
        self.rank(self.place_before(steps))
    }

    /// The powers of two below its size.
    pub(super) fn distances(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    /// This rank's parent in a binomial tree from place 0.
    pub(super) fn parent(&self) -> Option<u32> {
        (self.me > 0).then(|| self.rank(self.me & (self.me - 1)))
    }

    /// How many places its subtree has. They follow its own.
    pub(super) fn subtree(&self) -> usize {
        match self.me {
            0 => self.size(),
            me => (1 << me.trailing_zeros()).min(self.size() - me),
        }
    }

    /// How far after it each child is. That is also the most that the child's subtree has.
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let subtree = self.subtree();
        self.distances().filter(move |&distance| distance < subtree)
    }
}
