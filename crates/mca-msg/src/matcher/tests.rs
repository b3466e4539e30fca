use super::{Body, Posted, Unexpected};
use crate::message::{Match, Status};

/// A receive as the reference model sees it.
#[derive(Clone, Copy)]
struct Wanted {
    source: Option<u32>,
    tag: u64,
    mask: u64,
}

impl Wanted {
    fn takes(self, peer: u32, tag: u64) -> bool {
        self.source.is_none_or(|source| source == peer) && self.tag & self.mask == tag & self.mask
    }

    fn real(self) -> Match {
        let any = Match::any_source(self.tag);
        (self.source.map_or(any, |peer| Match::new(peer, self.tag))).mask(self.mask)
    }
}

#[test]
fn agrees_with_two_plain_lists_under_random_schedules() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (peers, tags) = (random.u32(1..5), random.u64(1..24));
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let mut model_posted: Vec<(Wanted, u32)> = Vec::new();
        let mut model_unexpected: Vec<(u32, u64, usize)> = Vec::new();
        let mut slots = [Match::any(); 600];
        let mut arrival_share = 50;
        for step in 0..600 {
            if step % 100 == 0 {
                arrival_share = random.u32(10..85);
            }
            let (peer, tag) = (random.u32(..peers), random.u64(..tags));
            match random.u32(..100) {
                roll if roll < arrival_share => {
                    let oldest = model_posted.iter().position(|(w, _)| w.takes(peer, tag));
                    let taken = oldest.map(|at| (at, model_posted.remove(at)));
                    let expected = taken.map(|(_, entry)| entry.1);
                    assert_eq!(
                        posted.take(&Status::new(peer, tag, step), |slot| slots[slot as usize]),
                        expected,
                        "seed {seed}"
                    );
                    if let Some((at, entry)) = taken.filter(|_| random.u8(..4) == 0) {
                        posted.restore(entry.1, entry.0.real());
                        model_posted.insert(at, entry);
                    } else if expected.is_none() {
                        unexpected.push(Status::new(peer, tag, step), Body::Eager, &[]);
                        model_unexpected.push((peer, tag, step));
                    }
                }
                95.. if !model_posted.is_empty() => {
                    let (_, slot) = model_posted.remove(random.usize(..model_posted.len()));
                    posted.remove(slot, |slot| slots[slot as usize]);
                }
                93 => {
                    unexpected.shrink();
                    let highest = model_posted
                        .iter()
                        .map(|&(_, slot)| slot as usize + 1)
                        .max();
                    posted.shrink(highest.unwrap_or(0));
                }
                94 => {
                    unexpected.remove_if(|arrival| arrival.status.peer == peer);
                    model_unexpected.retain(|arrival| arrival.0 != peer);
                }
                _ => {
                    let wanted = Wanted {
                        source: random.bool().then_some(peer),
                        tag,
                        mask: [u64::MAX, u64::MAX, random.u64(..16)][random.usize(..3)],
                    };
                    let oldest = model_unexpected.iter().position(|a| wanted.takes(a.0, a.1));
                    let expected = oldest.map(|at| model_unexpected.remove(at).2);
                    let found = unexpected.find(wanted.real());
                    let name = found.map(|slot| unexpected.get(slot).status.len);
                    assert_eq!(name, expected, "seed {seed}");
                    if let Some(slot) = found {
                        unexpected.remove(slot);
                    } else {
                        let in_use = |slot| model_posted.iter().any(|(_, used)| *used == slot);
                        let slot = (0..).find(|&slot| !in_use(slot)).unwrap();
                        slots[slot as usize] = wanted.real();
                        posted.push(slot);
                        model_posted.push((wanted, slot));
                    }
                }
            }
        }
    }
}
