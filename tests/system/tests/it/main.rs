//! Whole jobs, through the public API. Traffic stays on loopback and in namespaces made here.

mod agreement;
mod atomics;
mod cards;
mod chaos;
mod conformance;
mod connect;
mod embedding;
mod failover;
mod failures;
mod faulty;
mod fork;
mod gpus;
mod history;
mod intruders;
mod lanes;
mod libraries;
mod limits;
mod links;
mod neighbours;
mod networks;
mod providers;
mod regions;
mod silence;
mod single_copy;
mod stats;
mod watch;

use mca_runtime::{Builder, Card, Endpoint, Match};
use mca_system::{Launcher, Order, Outcome, Process, on_loopback, pattern, verify};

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

/// As [`on_tcp_and_shm`], and on the libraries too.
macro_rules! on_every_transport {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            crate::on_every_transport!(@each $scenario: tcp, shm, ucx, ofi);
        }
    )*};
    (@each $scenario:ident: $($transport:ident),*) => {$(
        #[test]
        fn $transport() {
            if crate::installed(stringify!($transport)) {
                super::$scenario(stringify!($transport));
            }
        }
    )*};
}
use on_every_transport;

/// Makes a job of an endpoint in this process, as rank 0, and another process.
fn with_partner(builder: Builder, partner: &Launcher) -> (Endpoint, Process) {
    let (mut endpoint, mut partner) = (builder.build().unwrap().open().unwrap(), partner.start());
    let cards = vec![endpoint.card().to_bytes(), partner.ask(Order::Open)];
    let parsed = cards.iter().map(|card| Card::from_bytes(card).unwrap());
    endpoint.add_job(&Vec::from_iter(parsed)).unwrap();
    partner.ask::<()>(Order::AddJob(cards));
    (endpoint, partner)
}

/// One message of `len` bytes each way between those two.
fn converse(endpoint: &mut Endpoint, partner: &mut Process, len: usize) {
    partner.tell(&Order::exchange([0], &[len]));
    let mut into = vec![0; len];
    (endpoint.sendrecv(1, 0, &pattern(0, len), Match::new(1, 0), &mut into)).unwrap();
    verify(0, &into);
    assert_eq!(partner.answer::<Outcome>().unwrap().failures, []);
}
