//! Whole jobs, through the public API. Traffic stays on loopback and in namespaces made here.

mod agreement;
mod atomics;
mod cards;
mod chaos;
mod conformance;
mod embedding;
mod failures;
mod faulty;
mod intruders;
mod lanes;
mod limits;
mod links;
mod networks;
mod regions;
mod single_copy;

use mca_system::{Launcher, Process, on_loopback};

/// Lengths that go eagerly and by rendezvous.
const LENS: &[usize] = &[0, 8, 5_000, 100_000, 1_100_000];

fn launcher() -> Launcher {
    Launcher::new(env!("CARGO_BIN_EXE_mca-test-rank"))
}

/// Ranks on this host that use `transport` alone.
fn local(transport: &str) -> Launcher {
    launcher().with(&on_loopback(transport))
}

/// Whether the library behind `transport` is installed. If not, it is reported as missing.
fn installed(transport: &str) -> bool {
    let context = mca_system::builder(&on_loopback(transport))
        .build()
        .unwrap();
    let reports = context.devices();
    let report = reports.iter().find(|report| report.transport == transport);
    let mut refusals = report.unwrap().offers.refusals.iter();
    let lack = refusals.find(|refusal| refusal.reason == mca_core::Reason::Library);
    lack.inspect(|lack| mca_testkit::missing(&format!("{transport}: {}", lack.detail)))
        .is_none()
}

/// The one transport by which `rank` reaches `peer`.
#[track_caller]
fn transport_to(rank: &mut Process, peer: u32) -> String {
    let lanes = rank.lanes(peer);
    let transport = lanes[0].transport.clone();
    assert!(
        lanes.iter().all(|lane| lane.transport == transport),
        "{lanes:?}"
    );
    transport
}

/// Makes two tests of each function that takes the name of a transport.
macro_rules! on_tcp_and_shm {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            #[test]
            fn tcp() {
                super::$scenario("tcp");
            }

            #[test]
            fn shm() {
                super::$scenario("shm");
            }
        }
    )*};
}
use on_tcp_and_shm;
