//! What the plugins offer, on made-up machines and with libraries that will not do.

use std::process::Command;

use mca_core::machine::{Fabric, Machine, Nic};
use mca_core::param::Sources;
use mca_core::{Offers, Provider, Reason};
use mca_transport_ofi::Ofi;
use mca_transport_ucx::Ucx;

use crate::support::{params, params_above, this_host};

fn machine() -> Machine {
    let with = |mut nic: Nic, interface: &str, addresses: &[&str]| {
        nic.interface = Some(interface.to_owned());
        nic.addresses = addresses
            .iter()
            .map(|address| address.parse().unwrap())
            .collect();
        nic
    };
    let mut machine = Machine::default();
    machine.addresses_known = true;
    machine.nics = vec![
        Nic::rdma("mlx5_0", 1, Fabric::InfiniBand),
        with(
            Nic::rdma("mlx5_1", 1, Fabric::Roce),
            "eth1",
            &["10.40.0.1/16", "fd00:40::1/64"],
        ),
        Nic::rdma("efa0", 1, Fabric::Efa),
        with(
            Nic::interface("eth0"),
            "eth0",
            &["10.20.0.1/24", "10.20.0.9/24"],
        ),
    ];
    machine
}

fn listed(all: &Offers) -> String {
    let lines = all.offers.iter().map(|offer| {
        let address = offer.address.map(|cidr| format!("@{}", cidr.address()));
        format!(
            "{}/{}{}",
            offer.driver,
            offer.device,
            address.unwrap_or_default()
        )
    });
    lines.collect::<Vec<_>>().join(" ")
}

fn ucx(settings: &[(&str, &str)]) -> Offers {
    Ucx.predict(&machine(), &params(settings))
}

#[test]
fn each_library_gets_the_ports_that_it_drives() {
    assert_eq!(
        listed(&ucx(&[])),
        "ib/mlx5_0:1 ib/mlx5_1:1@10.40.0.1 ib/mlx5_1:1@fd00:40::1 tcp/eth1@10.40.0.1 tcp/eth1@fd00:40::1 tcp/eth0@10.20.0.1"
    );
    let mut unaddressed = machine();
    unaddressed.addresses_known = false;
    assert_eq!(
        listed(&Ofi.predict(&unaddressed, &params(&[]))),
        "verbs;ofi_rxm/mlx5_0:1 verbs;ofi_rxm/mlx5_1:1 tcp/eth1 efa/efa0:1 tcp/eth0"
    );
}

#[test]
fn a_runtimes_default_devices_give_way_to_a_users_list() {
    let under = |settings: &[(&str, &str)]| {
        let base = Sources::none().default_value("transport_ucx_net_devices", "mlx5_0");
        listed(&Ucx.predict(&machine(), &params_above(base, settings)))
    };
    assert_eq!(under(&[]), "ib/mlx5_0:1");
    assert_eq!(
        under(&[("transport_tcp_if_include", "eth0")]),
        "ib/mlx5_0:1"
    );
    assert!(under(&[("transport_nic_include", "mlx5_1")]).contains("ib/mlx5_1:1"));
}

#[test]
fn ucx_lists_and_switches_narrow_its_offers() {
    let off = |switch| (switch, "false");
    let (tcp, infiniband, nvlink) = (
        "transport_ucx_enable_tcp",
        "transport_ucx_enable_infiniband",
        "transport_ucx_enable_nvlink",
    );
    assert_eq!(
        listed(&ucx(&[("transport_ucx_net_devices", "mlx5_0")])),
        "ib/mlx5_0:1"
    );
    assert!(!listed(&ucx(&[("transport_ucx_tls", "^ib")])).contains("ib/"));
    assert!(!listed(&ucx(&[off(infiniband)])).contains("ib/"));
    assert!(!listed(&ucx(&[off(tcp)])).contains("tcp/"));
    assert_eq!(listed(&ucx(&[off(tcp), off(infiniband), off(nvlink)])), "");
    assert!(Ucx.asked_for(&params(&[(nvlink, "true")])) && !Ucx.asked_for(&params(&[off(tcp)])));
    assert!(ucx(&[("transport_ucx_tls", "rc,tpc")]).warnings[0].contains("`tpc`"));
    for settings in [
        &[("transport_ucx_net_devices", "mlx5_9:1")][..],
        &[("transport_ucx_net_devices", "auto"), off(infiniband)],
        &[("transport_ucx_tls", "rc"), (tcp, "true")],
    ] {
        assert_eq!(
            ucx(settings).refusals[0].reason,
            Reason::Misconfigured,
            "{settings:?}"
        );
    }
}

#[test]
fn a_missing_or_old_library_is_a_reason() {
    let Some(cc) = mca_testkit::program("cc") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let (source, old) = (folder.path().join("old.c"), folder.path().join("old.so"));
    let text = "unsigned fi_version(void) { return 1 << 16 | 6; }
                void ucp_get_version(unsigned *a, unsigned *b, unsigned *c) { *a = 1; *b = 9; *c = 0; }";
    std::fs::write(&source, text).unwrap();
    assert!(
        Command::new(cc)
            .args(["-shared", "-fPIC", "-o"])
            .args([&old, &source])
            .status()
            .unwrap()
            .success()
    );
    for (provider, name) in [
        (&Ucx as &dyn Provider, "transport_ucx_library"),
        (&Ofi, "transport_ofi_library"),
    ] {
        for (path, cause) in [
            (&old, "too old"),
            (&folder.path().join("absent.so"), "does not load"),
        ] {
            let all = provider.offer(&this_host(), &params(&[(name, path.to_str().unwrap())]));
            let refusal = &all.refusals[0];
            assert!(all.offers.is_empty() && refusal.reason == Reason::Library);
            assert!(
                refusal.detail.contains(cause) && refusal.detail.contains(name),
                "{refusal:?}"
            );
        }
    }
    let params = params(&[("transport_ucx_library", old.to_str().unwrap())]);
    let dask = Ucx
        .export("Dask", &this_host(), &params, &|_| None)
        .unwrap();
    assert_eq!(dask.settings["reuse-endpoints"].as_deref(), Some("True"));
}
