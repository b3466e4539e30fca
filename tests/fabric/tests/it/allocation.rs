//! What the links take from Rust's allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mca_core::link::Identity;

use crate::support::{bouncing_ways, identity, pass, remove, span, until, ways};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: the same terms.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: the same terms.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
fn small_frames_allocate_nothing() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        let calls = [(); 4].map(|()| {
            let before = CALLS.get();
            // Empty, so that the record allocates nothing either.
            (0..3000).for_each(|turn| pass(&mut ends, turn % 2, 1 - turn % 2, b""));
            CALLS.get() - before
        });
        // Pools grow when they are first needed, which depends on timing.
        assert!(calls.contains(&0), "{calls:?}");
    }
}

#[test]
fn removed_peers_cost_no_more_as_they_add_up() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        let (address, mut peaks) = (ends[1].link.address(), [isize::MIN; 2]);
        for peer in 2..20_000 {
            let identity = Identity::new(u64::from(peer) << 16, [5; 16]);
            ends[0].link.add_peer(peer, identity, &address).unwrap();
            remove(&mut ends, peer);
            ends[0].poll();
            let peak = &mut peaks[peer as usize / 10_000];
            *peak = BYTES.get().max(*peak);
        }
        assert!(peaks[1] <= peaks[0], "{peaks:?}");
        pass(&mut ends, 0, 1, b"at the address that they all had");
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn the_bounce_buffers_of_removed_peers_are_used_again() {
    for way in bouncing_ways() {
        let (mut ends, mut body) = (way.job(2), vec![1; 100_000]);
        let address = ends[1].link.address();
        let bytes = Vec::from_iter((2..100).map(|peer| {
            let index = peer as u32;
            (ends[0].link.add_peer(index, identity(peer), &address)).unwrap();
            // SAFETY: the body outlives the links.
            until(&mut ends, |ends| unsafe {
                ends[0].link.send_bulk(index, [0, 0], span(&mut body), 0)
            });
            remove(&mut ends, index);
            pass(&mut ends, 0, 1, b"");
            BYTES.get()
        }));
        assert!(bytes[97] - bytes[10] < 4 * body.len() as isize, "{bytes:?}");
    }
}
