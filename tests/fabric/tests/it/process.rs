//! What needs a process of its own: an environment, a network namespace, or untouched signals.

use std::fs::File;
use std::os::fd::AsFd;

use mca_core::Provider;
use mca_core::param::Sources;
use mca_testkit::Namespace;
use mca_transport_ofi::Ofi;
use mca_transport_ucx::Ucx;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{
    again, alone, introduce, is_inside, params, params_above, pass, this_host, until, ways,
};

/// Two hosts, joined twice.
fn two_hosts() -> Option<[Namespace; 2]> {
    let hosts = [Namespace::new()?, Namespace::new()?];
    for net in 0..2 {
        let name = format!("net{net}");
        hosts[0].join(&name, &hosts[1], &name);
        hosts[0].address(&name, &format!("10.6{net}.0.1/24"));
        hosts[1].address(&name, &format!("10.6{net}.0.2/24"));
    }
    Some(hosts)
}

fn bytes_sent(interface: &str) -> u64 {
    let path = format!("/sys/class/net/{interface}/statistics/tx_bytes");
    std::fs::read_to_string(path)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn traffic_takes_the_offered_interface_and_nothing_is_printed() {
    if !is_inside() {
        let Some([here, there]) = two_hosts() else {
            return;
        };
        let printed = again(&here, |command| command.env("MCATEST_THERE", there.name()));
        let is_theirs = |line: &str| {
            !line.starts_with("mca: ") && (line.contains("UCX ") || line.contains("libfabric:"))
        };
        return assert!(!printed.lines().any(is_theirs), "{printed}");
    }
    let there = File::open(format!(
        "/run/netns/{}",
        std::env::var("MCATEST_THERE").unwrap()
    ))
    .unwrap();
    let here = File::open("/proc/thread-self/ns/net").unwrap();
    let enter = |host: &File| {
        move_into_link_name_space(host.as_fd(), Some(LinkNameSpaceType::Network)).unwrap()
    };
    for (used, idle) in [("net0", "net1"), ("net1", "net0")] {
        for at in 0..ways(used).len() {
            enter(&there);
            let far = ways(used)[at].open(1);
            enter(&here);
            let mut ends = [ways(used)[at].open(0), far];
            introduce(&mut ends, 0, 1);
            let before = [used, idle].map(bytes_sent);
            until(&mut ends, |ends| ends[0].link.send(1, [0; 2], &[]));
            for _ in 0..200 {
                until(&mut ends, |ends| ends[0].link.send(1, [0; 2], &[0; 5000]));
            }
            until(&mut ends, |ends| ends[1].record.early.len() == 201);
            assert!(bytes_sent(used) - before[0] > 1_000_000);
            assert!(bytes_sent(idle) - before[1] < 10_000);
        }
    }
}

#[test]
fn the_users_own_variables_hold_or_are_reported() {
    if !is_inside() {
        let Some([host, _other]) = two_hosts() else {
            return;
        };
        let variables = [("UCX_NET_DEVICES", "net1"), ("FI_PROVIDER", "verbs")];
        again(&host, |command| command.envs(variables));
        return;
    }
    let honoured = Ucx.offer(&this_host(), &params(&[]));
    if honoured.library.is_none() {
        return mca_testkit::missing("UCX");
    }
    assert!(
        !honoured.offers.is_empty() && honoured.offers.iter().all(|offer| offer.device == "net1")
    );
    assert!(honoured.warnings.is_empty(), "{honoured:?}");
    let overridden = Ucx.offer(
        &this_host(),
        &params(&[("transport_ucx_net_devices", "net0")]),
    );
    assert!(overridden.warnings[0].contains("overrides UCX_NET_DEVICES=net1"));
    let base = Sources::none().default_value("transport_ucx_net_devices", "net0");
    assert_eq!(Ucx.offer(&this_host(), &params_above(base, &[])), honoured);
    let narrowed = Ofi.offer(&this_host(), &params(&[]));
    assert!(narrowed.offers.is_empty());
    assert!(
        narrowed.library.is_none() || narrowed.refusals[0].detail.contains("FI_PROVIDER=verbs")
    );
}

#[test]
fn open_links_install_no_signal_handler() {
    if !alone() {
        return;
    }
    let handlers = || -> [usize; 32] {
        // SAFETY: with no new action, `sigaction` only fills in a plain C struct.
        std::array::from_fn(|signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal as i32, std::ptr::null(), &mut action);
            action.sa_sigaction
        })
    };
    for way in ways("lo") {
        let mut ends = way.job(2);
        let before = handlers();
        pass(&mut ends, 0, 1, b"there");
        pass(&mut ends, 1, 0, b"back");
        drop(ends);
        assert_eq!(handlers(), before);
    }
}

#[test]
fn memory_events_that_ucx_misses_are_reported() {
    if !alone() {
        return;
    }
    let munmap = libc::munmap as *mut [u8; 32];
    // SAFETY: libc's code is readable.
    let unpatched = unsafe { munmap.read() };
    let hooked = params(&[("transport_ucx_memory_hooks", "true")]);
    let before = Ucx.offer(&this_host(), &hooked);
    if before.library.is_none() {
        return mca_testkit::missing("UCX");
    }
    assert!(before.warnings.is_empty(), "{before:?}");
    // SAFETY: this overwrites UCX's patch with whole code, as another library's hook would, and no
    // other thread is unmapping.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let all = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        assert_eq!(
            libc::mprotect(munmap.map_addr(|at| at & !(page - 1)).cast(), 2 * page, all),
            0
        );
        munmap.write(unpatched);
    }
    let after = Ucx.offer(&this_host(), &hooked);
    assert!(
        after
            .warnings
            .iter()
            .any(|warning| warning.contains("misses memory events")),
        "{after:?}"
    );
}
