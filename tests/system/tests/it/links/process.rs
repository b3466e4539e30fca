//! Forks, and the limits of a process.

use std::fs::File;

use mca_core::link::LinkError;
use mca_testkit::is_alone;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::end::{End, until};

/// A forked child, which is killed on drop.
pub(super) struct Child(pub(super) Pid);

impl Child {
    /// Runs `work` in it, after which it sleeps. The test must be alone in its process.
    #[allow(unsafe_code)]
    pub(super) fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: the only other thread waits for this one, and holds no lock.
        if let Some(child) = Pid::from_raw(unsafe { libc::fork() }) {
            return Self(child);
        }
        process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        work();
        loop {
            std::thread::park();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

fn a_child_neither_disturbs_its_parent_nor_hides_its_end(transport: &str) {
    if !is_alone() {
        return;
    }
    for parent_calls in [true, false] {
        let (mut parent, mut peer) = End::pair(transport);
        let mut latecomer = End::new(transport);
        latecomer.add(0, &parent);
        let mut talk = || match parent_calls {
            true => parent.reach(0, &mut peer),
            false => peer.reach(0, &mut parent),
        };
        talk();
        let _child = Child::fork(|| {});
        talk();
        drop(parent);
        assert!(peer.await_failure().is_hang_up());
        latecomer.send(0, 0, b"");
        assert!(latecomer.await_failure().is_hang_up());
    }
}

fn limit(resource: Resource, current: u64) {
    let (current, usual) = (Some(current), process::getrlimit(resource));
    process::setrlimit(resource, Rlimit { current, ..usual }).unwrap();
}

fn take_every_descriptor() -> Vec<File> {
    limit(Resource::Nofile, 100);
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[track_caller]
fn names(limit: &str, error: &LinkError) {
    let text = error.to_string();
    assert!(text.contains("raise") && text.contains(limit), "{text}");
    assert!(!error.is_hang_up());
}

fn a_lack_of_descriptors_is_named_at_both_ends(transport: &str) {
    if !is_alone() {
        return;
    }
    let (mut short, mut other) = End::pair(transport);
    let taken = take_every_descriptor();
    short.send(0, 0, b"");
    names("ulimit -n", &short.await_failure());
    short.link.remove_peer(0);
    drop(taken);
    other.send(0, 0, b"");
    until(|| {
        short.poll();
        other.poll();
        !other.heard.failures.is_empty()
    });
    names("ulimit -n", &other.await_failure());

    for is_added_first in [true, false] {
        let (mut short, mut other) = (End::new(transport), End::new(transport));
        other.add(0, &short);
        other.send(0, 0, b"");
        let _taken = take_every_descriptor();
        if !is_added_first {
            short.poll();
        }
        short.add(0, &other);
        names("ulimit -n", &short.await_failure());
        names("ulimit -n", &other.await_failure());
    }
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_no_signal() {
    if !is_alone() {
        return;
    }
    let (mut a, mut b) = End::pair("shm");
    limit(Resource::Fsize, 1 << 20);
    a.reach(0, &mut b);
    let (mut a, _b) = End::pair("shm");
    limit(Resource::Fsize, 100 << 10);
    a.send(0, 0, b"");
    names("ulimit -f", &a.await_failure());
}

crate::on_tcp_and_shm!(
    a_child_neither_disturbs_its_parent_nor_hides_its_end,
    a_lack_of_descriptors_is_named_at_both_ends
);
