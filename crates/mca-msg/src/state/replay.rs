//! The ordered frames to a peer with several lanes, kept until it has acknowledged them.
//!
//! They form one stream, in which each has a place, counted in bytes. Any lane can carry the stream
//! from any place that the peer has reached, and the peer passes over what it has had before.

use std::collections::VecDeque;

use mca_core::link::Head;

/// A frame's head, and the length of its body.
const HEADER: usize = 20;
/// An empty log keeps no more room than this for long.
const KEPT: usize = 4096;

/// How far a frame with this long a body moves the stream on.
#[inline]
pub(crate) fn stride(len: usize) -> u64 {
    (HEADER + len) as u64
}

pub(crate) struct Replay {
    log: VecDeque<u8>,
    limit: usize,
    /// The place at which the log starts.
    acknowledged: u64,
    /// How many bytes at its end the lead lane has yet to be given.
    unsent: usize,
    /// Whether that lane must first be told the place.
    must_resume: bool,
}

impl Replay {
    /// It holds `limit` bytes, and one more frame.
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            log: VecDeque::new(),
            limit,
            acknowledged: 0,
            unsent: 0,
            must_resume: false,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    /// Whether old frames must go before any new one.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.must_resume || self.unsent > 0
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.is_behind() && self.log.len() < self.limit
    }

    /// Keeps a frame that the lead lane has taken.
    #[inline]
    pub(crate) fn push(&mut self, head: Head, body: &[u8]) {
        let mut header = [0; HEADER];
        header[..16].copy_from_slice(head.map(u64::to_le_bytes).as_flattened());
        header[16..].copy_from_slice(&(body.len() as u32).to_le_bytes());
        self.log.extend(&header);
        self.log.extend(body);
    }

    /// Drops all before `place`, and says whether that was news. `None` if it was never sent.
    pub(crate) fn acknowledge(&mut self, place: u64) -> Option<bool> {
        let news = usize::try_from(place.saturating_sub(self.acknowledged)).ok()?;
        let left = self.log.len().checked_sub(news)?;
        self.log.drain(..news);
        self.acknowledged += news as u64;
        if self.unsent > left {
            self.rewind();
        }
        Some(news > 0)
    }

    /// Starts again from the oldest frame, as another lane leads.
    pub(crate) fn rewind(&mut self) {
        (self.unsent, self.must_resume) = (self.log.len(), true);
    }

    /// Gives `resume` the place, if that is due, and then `send` each unsent frame, until one refuses.
    /// `None` if the peer has acknowledged part of a frame.
    pub(crate) fn resend(
        &mut self,
        max_body: usize,
        resume: impl Fn(u64) -> Head,
        mut send: impl FnMut(Head, &[u8]) -> bool,
    ) -> Option<()> {
        self.must_resume = self.must_resume && !send(resume(self.acknowledged), &[]);
        while !self.must_resume && self.unsent > 0 {
            let log = self.log.make_contiguous();
            let (head, rest) = log[log.len() - self.unsent..].split_first_chunk::<16>()?;
            let (len, rest) = rest.split_first_chunk()?;
            let len = Some(u32::from_le_bytes(*len) as usize).filter(|&len| len <= max_body)?;
            let head = u128::from_le_bytes(*head);
            if !send([head as u64, (head >> 64) as u64], rest.get(..len)?) {
                break;
            }
            self.unsent -= HEADER + len;
        }
        Some(())
    }

    pub(crate) fn trim(&mut self) {
        if self.log.is_empty() {
            self.log.shrink_to(KEPT);
        }
    }
}

#[test]
fn what_is_not_acknowledged_is_sent_again_from_its_place() {
    let resent = |replay: &mut Replay, room: usize| {
        let mut frames = Vec::new();
        let send = |head: Head, body: &[u8]| {
            let fits = frames.len() < room;
            frames.extend(fits.then_some((head[1], body.len())));
            fits
        };
        replay.resend(9, |place| [0, place], send).map(|()| frames)
    };
    let mut replay = Replay::new(80);
    (1..=4).for_each(|len| replay.push([1, 100 + len], &vec![0; len as usize]));
    assert!(!replay.has_room() && replay.acknowledge(91).is_none());
    assert_eq!(replay.acknowledge(21), Some(true));
    replay.rewind();
    assert_eq!(resent(&mut replay, 2), Some(vec![(21, 0), (102, 2)]));
    // The old lane has delivered more meanwhile.
    assert_eq!(replay.acknowledge(66), Some(true));
    assert_eq!(resent(&mut replay, 9), Some(vec![(66, 0), (104, 4)]));
    assert!(replay.has_room());
    replay.acknowledge(80);
    replay.rewind();
    assert_eq!(resent(&mut replay, 9), None);
}
