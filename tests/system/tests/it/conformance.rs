//! The conformance suite on each linked transport.

use mca_conformance::Suite;
use mca_system::{Settings, builder, on_loopback};

fn suite(transport: &'static str, more: Settings<'static>) -> Suite {
    Suite::new(transport, move || {
        builder(&[&on_loopback(transport), more].concat())
    })
}

#[test]
fn shm() {
    suite("shm", &[]).run().unwrap();
}

#[test]
fn shm_without_single_copy() {
    let settings = &[("transport_shm_single_copy", "false")];
    suite("shm", settings).run().unwrap();
}

#[test]
fn tcp_over_ipv4() {
    let settings = &[("transport_addr_family", "ipv4")];
    let suite = suite("tcp", settings);
    suite.run().unwrap();
    assert_eq!(suite.nics(), ["lo"]);
}

#[test]
fn tcp_over_ipv6() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return mca_testkit::missing("IPv6 on loopback");
    }
    let settings = &[("transport_addr_family", "ipv6")];
    suite("tcp", settings).run().unwrap();
}

#[test]
fn ucx() {
    if crate::installed("ucx") {
        suite("ucx", &[]).run().unwrap();
    }
}

#[test]
fn ofi() {
    if crate::installed("ofi") {
        suite("ofi", &[]).run().unwrap();
    }
}
