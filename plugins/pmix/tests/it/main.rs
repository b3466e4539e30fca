//! Each test runs itself again as the ranks of a real `mpirun`, the first on `PATH`.

use std::time::{Duration, Instant};

use mca_bootstrap_pmix::Pmix;
use mca_core::machine::Launch;
use mca_core::param::{Params, Registry, Sources};
use mca_core::{Bootstrap, BootstrapError, Component, Exchange};
use mca_testkit::Namespace;
use rustix::process::{Pid, Signal, getpid, kill_process};

fn params(sources: Sources) -> Params {
    let mut registry = Registry::new();
    registry.add("bootstrap", Some("pmix"), Pmix.describe().params);
    sources.resolve(&registry).unwrap()
}

fn join(sources: Sources) -> Result<Box<dyn Exchange>, BootstrapError> {
    Pmix.join(None, &params(sources))
}

/// Runs `body` in each of `ranks` processes.
fn under_mpirun(ranks: usize, body: impl FnOnce()) {
    if std::env::var_os("PMIX_RANK").is_some() {
        return body();
    }
    let Some(mpirun) = mca_testkit::program("mpirun") else {
        return;
    };
    let Some(host) = Namespace::new() else { return };
    // Open MPI 5 refuses a host that has only loopback.
    host.join("idle0", &host, "idle1");
    host.address("idle0", "10.9.0.1/24");
    let test = std::thread::current();
    let output = host
        .command("timeout")
        .arg("60")
        .arg(mpirun)
        .args([
            "--allow-run-as-root",
            "--oversubscribe",
            "-n",
            &ranks.to_string(),
        ])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", test.name().unwrap()])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    assert_eq!(said.matches("1 passed").count(), ranks, "{said}");
}

#[test]
fn it_does_not_apply_outside_a_launcher() {
    assert!(matches!(
        join(Sources::none()),
        Err(BootstrapError::Unavailable(_))
    ));
}

#[test]
fn rounds_gather_in_rank_order_in_two_memberships_at_once() {
    under_mpirun(3, || {
        let mut members = [0, 1].map(|_| join(Sources::none()).unwrap());
        let data = |rank: u32, round: u8| vec![round; rank as usize * 5000];
        for round in 0..4 {
            let member = &mut members[usize::from(round % 2)];
            assert_eq!(member.size(), 3);
            let all = member.all_gather(&data(member.rank(), round), Duration::from_secs(30));
            assert_eq!(all.unwrap(), [0, 1, 2].map(|rank| data(rank, round)));
        }
    });
}

#[test]
fn the_timeout_names_a_rank_that_stays_away() {
    under_mpirun(2, || {
        let mut member = join(Sources::none()).unwrap();
        if member.rank() == 1 {
            return std::thread::sleep(Duration::from_secs(3));
        }
        let start = Instant::now();
        let error = member
            .all_gather(b"", Duration::from_millis(100))
            .unwrap_err();
        assert!(
            error
                .to_string()
                .contains("(bootstrap_timeout) for rank 1 to"),
            "{error}"
        );
        assert!(start.elapsed() >= Duration::from_millis(100));
    });
}

#[test]
fn a_suspension_does_not_count_toward_the_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    under_mpirun(2, || {
        let mut member = join(Sources::none()).unwrap();
        let own = getpid().as_raw_pid().to_le_bytes();
        let ids = member.all_gather(&own, Duration::from_secs(30)).unwrap();
        if member.rank() == 1 {
            let waiter = Pid::from_raw(i32::from_le_bytes(ids[0][..].try_into().unwrap()));
            std::thread::sleep(TIMEOUT / 10);
            for (signal, pause) in [(Signal::STOP, TIMEOUT), (Signal::CONT, TIMEOUT / 10)] {
                kill_process(waiter.unwrap(), signal).unwrap();
                std::thread::sleep(pause);
            }
        }
        assert_eq!(member.all_gather(b"x", TIMEOUT).unwrap(), [b"x"; 2]);
    });
}

#[test]
fn a_missing_library_is_an_error_with_its_remedy() {
    under_mpirun(1, || {
        let error = join(Sources::none().set("bootstrap_pmix_library", "libabsent.so")).err();
        let names_both =
            |why: &str| why.contains("libabsent") && why.contains("bootstrap_pmix_library");
        assert!(matches!(error, Some(BootstrapError::Failed(why)) if names_both(&why)));
    });
}

#[test]
fn the_server_of_an_outer_launcher_is_left_alone() {
    under_mpirun(1, || {
        let mut launch = Launch::default();
        launch.inherited.push("PMIX_RANK".to_owned());
        // Loading this would be a failure.
        let absent = params(Sources::none().set("bootstrap_pmix_library", "libabsent.so"));
        let joined = Pmix.join(Some(&launch), &absent);
        assert!(matches!(joined, Err(BootstrapError::Unavailable(_))));
    });
}

#[test]
fn a_size_that_is_not_the_servers_is_no_job_of_one() {
    under_mpirun(2, || {
        let mut launch = Launch::default();
        launch.size = Some(1);
        let error = Pmix.join(Some(&launch), &params(Sources::none())).err();
        assert!(matches!(error, Some(BootstrapError::Failed(why)) if why.contains("has 2 ranks")));
    });
}

/// What another user of libpmix in the process might do.
#[allow(unsafe_code)]
fn fence_with_no_card() {
    /// A `pmix_info_t`: key, flags, and the value's type and content.
    #[repr(C)]
    struct Info([u8; 512], u64, [u16; 4], [u8; 24]);
    type Fence = unsafe extern "C" fn(*const u8, usize, &Info, usize) -> i32;
    let mut collect = Info([0; 512], 0, [1, 0, 0, 0], [1; 24]);
    collect.0[..12].copy_from_slice(b"pmix.collect");
    // SAFETY: those are the types of `pmix.h`, and the caller has initialized the library.
    unsafe {
        let library = libloading::Library::new("libpmix.so.2").unwrap();
        let fence = library.get::<Fence>(b"PMIx_Fence").unwrap();
        assert_eq!(fence(std::ptr::null(), 0, &collect, 1), 0);
    }
}

#[test]
fn a_fence_that_ends_without_a_card_does_not_outlast_the_timeout() {
    const LINGER: Duration = Duration::from_secs(4);
    under_mpirun(2, || {
        let mut member = join(Sources::none()).unwrap();
        member.all_gather(b"", Duration::from_secs(30)).unwrap();
        if member.rank() == 1 {
            fence_with_no_card();
            return std::thread::sleep(LINGER);
        }
        let start = Instant::now();
        let error = member.all_gather(b"", LINGER / 4).unwrap_err();
        assert!(error.to_string().contains("rank 1's card"), "{error}");
        assert!(start.elapsed() < LINGER);
    });
}
