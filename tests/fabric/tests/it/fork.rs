//! A forked child that leaves its parent's links alone, and opens its own.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{alone, params, pass, this_host, ways};

fn in_a_child(work: impl FnOnce()) {
    // SAFETY: the process runs only this test, and the child never returns from here.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[test]
fn a_childs_own_links_work_or_name_the_fork_and_the_parents_go_on() {
    if !alone() {
        return;
    }
    let host = this_host();
    for way in ways("lo") {
        let mut ends = way.job(3);
        pass(&mut ends, 0, 1, b"before");
        let talk = || pass(&mut way.job(2), 0, 1, b"in the child");
        in_a_child(|| {
            if !way.is_ucx() {
                return talk();
            }
            let unopened = way.try_open(&host, 5).err().unwrap().to_string();
            let refusal = way.0.offer(&host, &params(&[])).refusals.remove(0).detail;
            assert!(unopened.contains("fork") && refusal.contains("fork"));
        });
        pass(&mut ends, 1, 0, b"on the old connection");
        pass(&mut ends, 0, 2, b"on a new one");
        drop(ends);
        in_a_child(talk);
    }
}
