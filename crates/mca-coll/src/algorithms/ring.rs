//! The fewest bytes: each crosses each link at most twice, in segments that follow one another closely.

use super::team::Team;
use crate::schedule::{Call, Piece, Schedule};

/// How many segments are on their way at once, so that one is reduced while another travels.
const DEPTH: usize = 2;

/// Where every rank sends at once, no chain has to fill, and longer messages save handshakes.
const SEGMENTS_AT_ONCE: usize = 4;

/// How much is reduced at a time: so many segments, unless the team shares memory.
fn segment(call: &Call<'_>, team: &Team, segments: usize) -> usize {
    let place = |at| call.places[team.rank(at) as usize];
    match (0..team.size()).all(|at| place(at).has_memory && place(at).host == place(0).host) {
        true => call.local_segment(),
        false => segments * call.segment(),
    }
}

/// Each place's part of `data`, in whole items.
pub(super) fn shares(call: &Call<'_>, team: &Team, data: Piece) -> Vec<Piece> {
    let len = (data.len() / call.item_size()).div_ceil(team.size()) * call.item_size();
    (0..team.size())
        .map(|place| data.part(place * len, len))
        .collect()
}

/// A chain from place 0.
pub(super) fn broadcast(call: &Call<'_>, team: &Team, plan: &mut Schedule, data: Piece) {
    let mut ahead = data.segments(call.segment()).filter(|_| team.me > 0);
    ahead
        .by_ref()
        .take(DEPTH)
        .for_each(|next| plan.recv(team.before(1), next));
    for segment in data.segments(call.segment()) {
        if team.me + 1 < team.size() {
            plan.send(team.after(1), segment);
        }
        ahead
            .next()
            .into_iter()
            .for_each(|next| plan.recv(team.before(1), next));
    }
}

/// A chain to place 0, whose data alone is changed.
pub(super) fn reduce(call: &Call<'_>, team: &Team, plan: &mut Schedule, data: Piece) {
    let segments = Vec::from_iter(data.segments(segment(call, team, 1)));
    if team.me + 1 == team.size() {
        let sent = segments.into_iter().filter(|_| team.me > 0);
        return sent.for_each(|own| plan.send(team.before(1), own));
    }
    plan.scope(|plan| {
        let slots = [(); DEPTH + 1].map(|()| plan.scratch(segments[0].len()));
        let slot = |at: usize| slots[at % slots.len()].part(0, segments[at].len());
        plan.recv(team.after(1), slot(0));
        for (at, &own) in segments.iter().enumerate() {
            if at + 1 < segments.len() {
                plan.recv(team.after(1), slot(at + 1));
            }
            if team.me == 0 {
                plan.reduce(own, slot(at));
            } else {
                plan.reduce(slot(at), own);
                plan.send(team.before(1), slot(at));
            }
        }
    });
}

/// Passes each place's block round, in parts of at most `len`. This rank's comes from `own`.
pub(super) fn allgather(
    team: &Team,
    plan: &mut Schedule,
    blocks: &[Piece],
    own: Piece,
    len: usize,
) {
    let mut sent = own;
    for step in 1..team.size() {
        let received = blocks[team.place_before(step)];
        received
            .segments(len)
            .for_each(|part| plan.recv(team.before(1), part));
        sent.segments(len)
            .for_each(|part| plan.send(team.after(1), part));
        sent = received;
    }
}

/// Reduces this rank's block into `result`, which may be that block. The others are only read.
pub(super) fn reduce_scatter(
    call: &Call<'_>,
    team: &Team,
    plan: &mut Schedule,
    blocks: &[Piece],
    result: Piece,
) {
    let len = segment(call, team, SEGMENTS_AT_ONCE);
    in_waves(len, blocks, |offset, wave| {
        reduce_wave(
            len,
            team,
            plan,
            wave,
            result.part(offset, wave[team.me].len()),
        );
    });
}

/// Each wave is passed round while it is still in the cache.
pub(super) fn allreduce(call: &Call<'_>, team: &Team, plan: &mut Schedule, data: Piece) {
    let len = segment(call, team, SEGMENTS_AT_ONCE);
    in_waves(len, &shares(call, team, data), |_, wave| {
        reduce_wave(len, team, plan, wave, wave[team.me]);
        allgather(team, plan, wave, wave[team.me], len);
    });
}

/// Calls `each` with an offset, and the next few segments of every block.
fn in_waves(segment: usize, blocks: &[Piece], mut each: impl FnMut(usize, &[Piece])) {
    let (len, longest) = (DEPTH * segment, blocks.iter().map(|it| it.len()).max());
    for offset in (0..longest.unwrap_or(0).max(1)).step_by(len) {
        each(
            offset,
            &Vec::from_iter(blocks.iter().map(|it| it.part(offset, len))),
        );
    }
}

fn reduce_wave(len: usize, team: &Team, plan: &mut Schedule, wave: &[Piece], result: Piece) {
    let last = team.size() - 1;
    let longest = wave.iter().map(|it| it.len()).max().unwrap_or(0);
    plan.scope(|plan| {
        let slots = Vec::from_iter((0..last.min(2)).map(|_| plan.scratch(longest)));
        for step in 0..=last {
            for offset in (0..longest.max(1)).step_by(len) {
                let own = |step: usize| wave[team.place_before(step + 1)].part(offset, len);
                let slot = |step: usize| slots[(step - 1) % 2].part(offset, own(step).len());
                let (sum, result) = (
                    if step == 0 { own(0) } else { slot(step) },
                    result.part(offset, len),
                );
                if step == last && step > 0 && result == own(step) {
                    plan.reduce(result, sum);
                    continue;
                } else if step > 0 {
                    plan.reduce(sum, own(step));
                }
                if step == last {
                    plan.copy(result, sum);
                } else {
                    plan.recv(team.before(1), slot(step + 1));
                    plan.send(team.after(1), sum);
                }
            }
        }
    });
}
