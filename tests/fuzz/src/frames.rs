//! The engine's frames. Two real engines talk, while a script makes calls on them, alters the frames on their way and
//! forges others. So each handler is reached in the state that it expects, and in others.
//!
//! The first byte is the setup. Each step is then four bytes: its code, with the end that it acts on in the low bit,
//! and three arguments. Some steps take more bytes after those.

mod end;
mod link;

use std::collections::VecDeque;
use std::time::Duration;

use mca_core::link::LinkError;
use mca_msg::wire;

use self::end::{ATTENDED, BULK, BY_GET, BY_PUT, Call, End, MEMORY, TIGHT, TWO_LANES};
use self::link::{Frame, Net, Shared};
use crate::input::{Input, part};

const MOST_STEPS: usize = 128;

// The codes that follow those of the calls. Any later one alters a frame.
const POLL: u8 = Call::ALL.len() as u8;
const RUN: u8 = POLL + 1;
const CUT: u8 = POLL + 2;
const FORGE: u8 = POLL + 3;
const CODES: u8 = 32;

pub(crate) fn run(bytes: &[u8]) -> bool {
    let (mut input, net, mut now) = (Input(bytes), Shared::default(), Duration::ZERO);
    let setup = input.byte();
    let mut ends = [0, 1].map(|end| End::new(&net, end, setup));
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        let [code, a, b, c] = input.array();
        let (end, lane) = (usize::from(code & 1), usize::from(b & setup & TWO_LANES));
        let pause = Duration::from_millis(2 * u64::from(a));
        match (code >> 1) % CODES {
            POLL => {
                now += pause;
                ends[end].progress(now);
            }
            RUN => run_both(&mut ends, &mut now, pause),
            CUT => {
                net.lock().pipes[end][lane].failure = Some(match a & 1 {
                    0 => LinkError::new("timed out"),
                    _ => LinkError::hang_up("cut"),
                });
            }
            FORGE => {
                let mut net = net.lock();
                let name = number(c, &net, &mut input);
                let word = number(input.byte(), &net, &mut input);
                net.pipes[end][lane].frames.push_back(Frame {
                    head: wire::head(a, name, word),
                    body: input.part().to_vec(),
                    is_bulk: b & 2 != 0,
                });
            }
            call if call < POLL => {
                let theirs = ends[1 - end].key;
                ends[end].call(Call::ALL[usize::from(call)], a, b, theirs);
            }
            _ => {
                let mut net = net.lock();
                let value = number(c, &net, &mut input);
                alter(&mut net.pipes[end][lane].frames, a, b >> 1, value);
            }
        }
    }
    run_both(&mut ends, &mut now, Duration::from_millis(2));
    !ends.iter_mut().any(End::has_refused)
}

fn run_both(ends: &mut [End; 2], now: &mut Duration, pause: Duration) {
    for _ in 0..6 {
        *now += pause;
        ends.iter_mut().for_each(|end| end.progress(*now));
    }
}

/// A number that is likely to mean something: a small one, one from a recent frame, or one near a limit.
fn number(code: u8, net: &Net, input: &mut Input<'_>) -> u64 {
    match code {
        0..64 => code.into(),
        64..160 => (net.seen.iter().rev().nth((code - 64).into()).copied()).unwrap_or(0),
        160..224 => 1 << (code - 160),
        224..240 => u64::MAX - u64::from(code - 224),
        _ => u64::from_le_bytes(input.array()),
    }
}

fn alter(frames: &mut VecDeque<Frame>, which: u8, how: u8, value: u64) {
    let Some(at) = usize::from(which).checked_rem(frames.len()) else {
        return;
    };
    let frame = &mut frames[at];
    let (kind, name, word) = wire::split(frame.head);
    match how % 8 {
        0 => frame.head = wire::head(value as u8, name, word),
        1 => frame.head = wire::head(kind, value, word),
        2 => frame.head[1] = value,
        3 => frame.body.resize(value as usize % 2048, 1),
        4 => {
            let place = frame.body.iter_mut().skip(4 * usize::from(how / 8));
            place
                .zip(value.to_le_bytes())
                .for_each(|(old, new)| *old = new);
        }
        5 => frame.is_bulk = !frame.is_bulk,
        6 => {
            let twin = frame.clone();
            frames.push_back(twin);
        }
        _ => drop(frames.remove(at)),
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    // 8 bytes, 3 KiB and 120 KiB.
    let (small, medium, large) = (0x08, 0xa3, 0xdf);
    let step = |code: u8, end: u8, a: u8, b: u8| vec![(code << 1) | end, a, b, 0];
    let call = |call: Call, end: u8, a: u8, b: u8| step(call as u8, end, a, b);
    // Single polls leave frames on their way between steps.
    let turns = || [1, 0, 1, 0].map(|end| step(POLL, end, 1, 0)).concat();
    let forge = |kind: u8, body: &[u8]| [step(FORGE, 0, kind, 0), vec![0], part(body)].concat();
    let messages = [
        call(Call::Recv, 1, small, 0),
        call(Call::Send, 0, small, 0),
        call(Call::Send, 0, medium, 1),
        call(Call::Send, 0, large, 2),
        call(Call::Claim, 1, 0, 1),
        turns(),
        call(Call::RecvClaimed, 1, medium, 0),
        call(Call::RecvAlloc, 1, large, 3),
        turns(),
        call(Call::Send, 1, medium, 0),
        call(Call::Retract, 1, 0, 0),
        turns(),
        step(RUN, 0, 10, 0),
        call(Call::Close, 0, 0, 0),
    ];
    let regions = [
        call(Call::Attach, 0, 0, 0),
        call(Call::Counter, 1, 0, 0),
        turns(),
        call(Call::Put, 0, medium, 1),
        call(Call::PutSignal, 0, small, 1),
        call(Call::Get, 0, medium, 2),
        call(Call::Atomic, 0, 0, 3),
        call(Call::Flush, 0, 0, 0),
        turns(),
        call(Call::Withdraw, 1, 0, 0),
        turns(),
    ];
    let setups = [
        0,
        BULK | TIGHT,
        TWO_LANES | ATTENDED,
        TWO_LANES | BULK,
        MEMORY | BY_GET,
        TWO_LANES | MEMORY | BY_PUT,
    ];
    let forged = [
        vec![0],
        forge(wire::EAGER, b"hello"),
        forge(wire::PING, &[]),
    ];
    let mut seeds = vec![forged.concat()];
    for setup in setups {
        seeds.push([vec![setup], messages.concat()].concat());
        seeds.push([vec![setup], regions.concat()].concat());
    }
    seeds
}
