use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Release;

use mca_core::link::{Head, Span};

use super::*;

const SIZE: usize = 1 << 20;

/// Checks what comes against what was sent.
#[derive(Default)]
struct Expected {
    sent: VecDeque<(Head, Vec<u8>)>,
    calls: usize,
    /// How many frames it takes of each run.
    appetite: usize,
    place: Vec<u8>,
    previews: usize,
}

impl Taker for Expected {
    fn frame(&mut self, head: Head, body: &[u8]) -> bool {
        assert!(
            self.sent.pop_front() == Some((head, body.to_vec())),
            "{head:?}"
        );
        true
    }

    fn frames(&mut self, frames: &[(Head, &[u8])]) -> usize {
        let taken = frames.iter().take(self.appetite);
        taken.filter(|(head, body)| self.frame(*head, body)).count()
    }

    fn call(&mut self) {
        self.calls += 1;
    }

    fn preview(&mut self, _head: Head, len: usize) -> Option<Span> {
        (self.place, self.previews) = (vec![0; len], self.previews + 1);
        Some(Span::new(self.place.as_mut_ptr(), len))
    }

    fn previewed(&mut self, head: Head, _len: usize) {
        let body = std::mem::take(&mut self.place);
        self.frame(head, &body);
    }
}

fn pair(share: usize) -> (Writer, Reader, OwnedFd) {
    let (writer, file) = Writer::create(SIZE, [share; 2]).unwrap();
    (
        writer,
        Reader::open(file.try_clone().unwrap()).unwrap(),
        file,
    )
}

fn drain(reader: &mut Reader, expected: &mut Expected) {
    while reader.has_frame() {
        reader.drain(SIZE, expected).unwrap();
    }
    assert!(expected.sent.is_empty());
}

fn resident(file: &OwnedFd) -> usize {
    rustix::fs::fstat(file).unwrap().st_blocks as usize * 512
}

/// Each word of the body is the mark of an empty frame of one of the next laps.
fn forged_body(position: u64, len: usize, laps: u64) -> Vec<u8> {
    let mark = ((position >> 32) + laps) << STAMP_SHIFT | 1 << 63;
    let mut body = mark.to_ne_bytes().repeat(len.div_ceil(8));
    body.truncate(len);
    body
}

#[test]
fn frames_come_once_and_in_order_whatever_their_bodies_and_the_share() {
    let (mut writer, mut reader, _) = pair(SIZE);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), Expected::default());
    let (mut most, mut eagerness) = (8, 0);
    for serial in 0..200_000 {
        if random.u16(..3000) == 0 {
            most = [8, 8, 8, 40, 300, 1100, 5000][random.usize(..7)];
            (eagerness, expected.appetite) = ([0, 2, 200][random.usize(..3)], random.usize(..20));
        }
        let share = [PAGE, 7 * PAGE, 56 * PAGE, SIZE, SIZE][random.usize(..5)];
        match random.u16(..20_000) {
            0 => drop(writer.set_share(share)),
            1 => reader.set_share(share),
            2..100 => reader.flags().advice.store(random.u32(..), Relaxed),
            _ => {}
        }
        let most = if random.u16(..5000) == 0 {
            MAX_LONG
        } else {
            most
        };
        let body = forged_body(writer.position, random.usize(..=most), random.u64(1..4));
        let head = [serial, 7];
        writer.is_lone = random.bool();
        let pushed = writer.push_quickly(head, &body) || writer.push(head, &body);
        assert!(
            pushed || reader.has_frame(),
            "an empty ring takes any frame"
        );
        if pushed {
            expected.sent.push_back((head, body));
        }
        if !pushed || random.u8(..) < eagerness {
            drain(&mut reader, &mut expected);
        }
    }
    assert!(writer.position >> 32 > 100);
}

#[test]
fn a_lone_empty_frame_leaves_the_next_a_whole_line() {
    let (mut writer, mut reader, _) = pair(SIZE);
    let expected = &mut Expected::default();
    for (is_lone, count, lines) in [(true, 1, 1), (false, 2, 2)] {
        writer.is_lone = is_lone;
        for _ in 0..count {
            assert!(!writer.push_quickly([0; 2], &[]) && writer.push([0; 2], &[]));
            expected.sent.push_back(([0; 2], Vec::new()));
        }
        assert_eq!(offset(writer.position), FIRST + lines * LINE);
        drain(&mut reader, expected);
    }
}

#[test]
fn a_ring_that_has_been_read_keeps_to_the_lesser_share() {
    let (mut writer, mut reader, file) = pair(SIZE);
    let (expected, page) = (&mut Expected::default(), rustix::param::page_size());
    let mut pass = |writer: &mut Writer, reader: &mut Reader, count| {
        for _ in 0..count {
            assert!(writer.push([0; 2], &[1; MAX_BODY]));
            expected.sent.push_back(([0; 2], vec![1; MAX_BODY]));
            drain(reader, expected);
        }
        drain(reader, expected);
        resident(&file)
    };
    assert!((SIZE / 2..=SIZE).contains(&pass(&mut writer, &mut reader, 100)));
    for share in [56 * PAGE, 7 * PAGE, PAGE] {
        reader.set_share(share);
        assert!(writer.set_share(SIZE), "an idle ring shrinks too");
        assert!(pass(&mut writer, &mut reader, 0) <= share.next_multiple_of(page));
        assert!(pass(&mut writer, &mut reader, 30) <= share.next_multiple_of(page));
    }
    reader.set_share(SIZE);
    assert!(pass(&mut writer, &mut reader, 100) > SIZE / 2);
}

#[test]
fn a_large_ring_takes_its_pages_only_as_traffic_repays_them() {
    let (mut writer, file) = Writer::create(4 * SIZE, [4 * SIZE; 2]).unwrap();
    let mut reader = Reader::open(file.try_clone().unwrap()).unwrap();
    reader.set_share(4 * SIZE);
    let expected = &mut Expected::default();
    let mut pass = |len: usize, total: usize| {
        for serial in 0..total / len {
            let body = forged_body(writer.position, len, 1 + serial as u64 % 3);
            assert!(writer.push([0; 2], &body));
            expected.sent.push_back(([0; 2], body));
            drain(&mut reader, expected);
        }
        resident(&file)
    };
    assert!(pass(200, 4 * SIZE) < SIZE / 4);
    assert!(pass(MAX_BODY, 2 * SIZE) < SIZE + SIZE / 4);
    assert!((3 * SIZE..=4 * SIZE).contains(&pass(MAX_BODY, 40 * SIZE)));
    assert!(writer.set_share(SIZE));
    drain(&mut reader, expected);
    assert!(resident(&file) <= SIZE);
}

#[test]
fn a_frame_whose_writer_stalls_is_previewed_once_and_then_taken_whole() {
    let (mut writer, mut reader, _) = pair(SIZE);
    let (expected, body) = (
        &mut Expected::default(),
        Vec::from_iter((0..100_000).map(|at| at as u8)),
    );
    assert!(writer.push([3, 4], &body));
    let whole = reader
        .mark()
        .swap(reader.stamp | UNFINISHED | 16_384, Release);
    for _ in 0..3 {
        reader.drain(SIZE, expected).unwrap();
    }
    assert_eq!((expected.previews, reader.arm()), (1, Armed::JustNow));
    assert_eq!(expected.place[..16_384], body[..16_384]);
    reader.mark().store(whole, Release);
    expected.sent.push_back(([3, 4], body));
    drain(&mut reader, expected);
}

#[test]
fn calls_that_are_not_heard_take_no_more_room_than_one() {
    let (mut writer, mut reader, _) = pair(PAGE);
    for calls in 1..=2 {
        assert!((0..SIZE).all(|_| writer.call()) && writer.push([0; 2], &[]));
        let mut expected = Expected {
            calls: calls - 1,
            ..Expected::default()
        };
        expected.sent.push_back(([0; 2], Vec::new()));
        drain(&mut reader, &mut expected);
        assert_eq!(expected.calls, calls);
    }
}

#[test]
fn an_overlong_frame_or_lap_is_refused() {
    let (_, mut reader, _) = pair(SIZE);
    reader
        .mark()
        .store(reader.stamp | (MAX_LONG as u64 + 1), Release);
    assert_eq!(reader.drain(LINE, &mut Expected::default()), Err(Overlong));
    let mut drained = (0..=SIZE / MAX_LONG).map(|_| {
        reader
            .mark()
            .store(reader.stamp | CALL | MAX_LONG as u64, Release);
        reader.drain(LINE, &mut Expected::default())
    });
    assert!(drained.any(|it| it == Err(Overlong)));
}

#[test]
fn a_file_of_the_wrong_size_is_no_ring() {
    let (_, file) = Mapping::create(4096).unwrap();
    assert!(Reader::open(file).is_err());
}

#[test]
fn a_writer_follows_its_readers_advice_which_tries_each_way() {
    let (mut writer, mut reader, _) = pair(SIZE);
    let (expected, mut tried) = (&mut Expected::default(), [0; 3]);
    for serial in 0..300 {
        let (way, body) = (writer.advice().way(100_001), vec![serial as u8; 100_001]);
        tried[way as usize] += 1;
        assert!(writer.push([serial, 0], &body));
        let is_streamed = reader.mark().load(Relaxed) & STREAMED != 0;
        assert!(way == Way::Kernel || is_streamed == (way == Way::Streamed));
        expected.sent.push_back(([serial, 0], body));
        drain(&mut reader, expected);
    }
    assert!(tried.iter().all(|&count| count >= 3), "{tried:?}");
}
