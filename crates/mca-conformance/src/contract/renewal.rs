//! Peers that are removed and met anew. A link that renews none passes.
//!
//! Ends 0 and 1 are each other's peer 0. End 2 is peer 1 of end 0, and must notice nothing.

#![allow(unsafe_code)]

use mca_runtime::mca_core::link::{Access, Head, Outcome, Span, Target};

use super::end::{Bench, End};
use super::heard;

const STALE: Head = [0xdead, 0];
const FRESH: Head = [0xf00d, 0];
/// Long enough for any link to register it.
const SHARED: usize = 128 << 10;

type Ends<'a, 'b> = &'a mut [&'b mut End];

fn trio(bench: &Bench) -> Result<[End; 3], String> {
    let [mut a, mut b, mut other] = [bench.open()?, bench.open()?, bench.open()?];
    a.befriend(&b)?;
    b.befriend(&a)?;
    a.befriend(&other)?;
    other.befriend(&a)?;
    heard(bench, &mut [&mut a, &mut other], 1, 0)?;
    Ok([a, b, other])
}

fn span(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

/// Polls until `done`. No peer may fail meanwhile.
fn expect(
    bench: &Bench,
    ends: Ends,
    what: &str,
    mut done: impl FnMut(Ends) -> bool,
) -> Result<(), String> {
    let trouble = |ends: Ends| String::from_iter(ends.iter().map(|end| end.trouble()));
    let is_done = bench.until(ends, |ends| !trouble(ends).is_empty() || done(ends));
    match trouble(ends) {
        trouble if is_done && trouble.is_empty() => Ok(()),
        trouble => Err(format!("{what}{trouble}")),
    }
}

/// Has each end renew the other as soon as it is drained. False if the link cannot.
fn renew(bench: &Bench, ends: Ends) -> Result<bool, String> {
    let (salt, mut answers) = (fastrand::u64(1..), [None; 2]);
    let is_drained = bench.until(ends, |ends| {
        for (side, answer) in answers.iter_mut().enumerate() {
            let (identity, address) = (ends[1 - side].identity, ends[1 - side].link.address());
            let End { link, record, .. } = &mut *ends[side];
            if answer.is_none() && link.drain_peer(0) {
                link.remove_peer(0);
                record.failures.remove(&0);
                record.heads.clear();
                record.done.clear();
                record.landing.fill(0);
                *answer = Some(link.renew_peer(0, identity, &address, salt));
            }
        }
        !answers.contains(&None)
    });
    match answers {
        _ if !is_drained => Err("`drain_peer` stays false while both ends poll".to_owned()),
        [Some(true), Some(true)] => Ok(true),
        _ => Ok(false),
    }
}

/// Sends a frame each way and one to the other peer, and sees that nothing else comes.
fn talk(bench: &Bench, ends: Ends) -> Result<(), String> {
    ends[2].record.heads.clear();
    let mut unsent = vec![(0, 0), (1, 0), (0, 1)];
    expect(
        bench,
        ends,
        "a frame did not come after a renewal",
        |ends| {
            unsent.retain(|&(end, peer)| !ends[end].link.send(peer, FRESH, b"fresh"));
            ends.iter().all(|end| end.record.heads.contains(&FRESH))
        },
    )?;
    let is_clean = |end: &&mut End| end.record.heads == [FRESH] && end.record.done.is_empty();
    match ends.iter().all(is_clean) {
        true => Ok(()),
        false => Err(
            "it reported a frame or a token from before a renewal; go by the salted ids".to_owned(),
        ),
    }
}

pub(super) fn stale(bench: &Bench) -> Result<(), String> {
    let mut ends = trio(bench)?;
    let ends = &mut ends.each_mut();
    // Frames are left on their way in either direction or both, on connections old and new.
    for (senders, then_talks) in [
        (0..1, true),
        (0..2, true),
        (1..2, false),
        (0..2, false),
        (0..1, true),
    ] {
        for end in &mut ends[senders] {
            (0..20).for_each(|_| _ = end.link.send(0, STALE, &[0; 1000]));
            end.link.flush();
        }
        if !renew(bench, ends)? {
            return Ok(());
        }
        if then_talks {
            talk(bench, ends)?;
        }
    }
    Ok(())
}

fn send_bulk(end: &mut End, head: Head) -> bool {
    // SAFETY: the source outlives the link, and is not changed.
    unsafe { (end.link).send_bulk(0, head, span(&mut end.record.source), head[0]) }
}

pub(super) fn transfer(bench: &Bench) -> Result<(), String> {
    let mut ends = trio(bench)?;
    let ends = &mut ends.each_mut();
    let abilities = ends[0].link.abilities();
    if !abilities.bulk || !renew(bench, ends)? {
        return Ok(());
    }
    let len = abilities.max_bulk.min(bench.flood());
    (ends[0].record.source, ends[1].record.landing) = (vec![7; len], vec![0; len]);
    talk(bench, ends)?;
    // The renewal comes later and later after the frame is given its place.
    for polls in 0..4 {
        let (places, mut is_sent) = (ends[1].record.places, false);
        expect(bench, ends, "a bulk frame did not come", |ends| {
            is_sent = is_sent || send_bulk(ends[0], STALE);
            ends[1].record.places > places
        })?;
        let mut left = 0..polls;
        bench.until(ends, |_| left.next().is_none());
        if !renew(bench, ends)? {
            return Err("it could not renew a peer in a transfer".to_owned());
        }
        talk(bench, ends)?;
        if ends[1].record.landing.contains(&7) {
            return Err("it wrote to memory that was lent before a renewal".to_owned());
        }
    }
    let mut is_sent = false;
    expect(
        bench,
        ends,
        "a bulk frame did not come after a renewal",
        |ends| {
            is_sent = is_sent || send_bulk(ends[0], FRESH);
            ends[1].record.heads == [FRESH; 2] && ends[0].record.done == [FRESH[0]]
        },
    )?;
    let is_whole = ends[1].record.landing == ends[0].record.source;
    is_whole
        .then_some(())
        .ok_or_else(|| "a bulk frame came damaged after a renewal".to_owned())
}

pub(super) fn keys(bench: &Bench) -> Result<(), String> {
    let mut ends = trio(bench)?;
    let ends = &mut ends.each_mut();
    (ends[0].record.source, ends[1].record.landing) = (vec![7; SHARED], vec![0; SHARED]);
    let (source, landing) = (
        span(&mut ends[0].record.source),
        span(&mut ends[1].record.landing),
    );
    let (Some(owner), mut key) = (ends[0].link.remote_memory(), Vec::new()) else {
        return Ok(());
    };
    // SAFETY: the source outlives the link.
    let Ok(registered) = (unsafe { owner.register(source, Access::Read) }) else {
        return Ok(());
    };
    owner
        .export(registered, 0, &mut key)
        .map_err(|error| error.to_string())?;
    for _ in 0..2 {
        if !renew(bench, ends)? {
            return Ok(());
        }
        talk(bench, ends)?;
        let user = ends[1]
            .link
            .remote_memory()
            .ok_or("only one end has remote memory")?;
        let imported = user
            .import(0, &key)
            .map_err(|error| format!("an earlier key was refused: {error}"))?;
        let (target, mut outcome) = (Target::new(0, imported, 0), Outcome::Full);
        expect(
            bench,
            ends,
            "a get with an earlier key did not end",
            |ends| {
                if let (Outcome::Full, Some(user)) = (outcome, ends[1].link.remote_memory()) {
                    // SAFETY: the landing outlives the link, and is left alone until the get has ended.
                    outcome = unsafe { user.get(landing, target, 1) };
                }
                matches!(outcome, Outcome::Done(_)) || ends[1].record.done == [1]
            },
        )?;
        if ends[1].record.landing != ends[0].record.source {
            return Err("a get with an earlier key brought wrong bytes".to_owned());
        }
    }
    Ok(())
}
