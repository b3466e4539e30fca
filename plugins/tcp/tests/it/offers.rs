use mca_core::machine::{Fabric, Nic};
use mca_core::{Provider, Reason};
use mca_transport_tcp::Tcp;

use crate::support::{machine, params};

#[test]
fn each_address_is_an_offer_and_a_port_without_one_has_a_reason() {
    let mut host = machine(&[("lo", "127.0.0.1/8")]);
    let mut port = Nic::rdma("mlx5_0", 1, Fabric::InfiniBand);
    port.interface = Some("ib0".to_owned());
    port.addresses = ["10.50.0.1/24", "fd00::1/64"]
        .map(|it| it.parse().unwrap())
        .into();
    host.nics.extend([
        port,
        Nic::interface("eth1"),
        Nic::rdma("efa_0", 1, Fabric::Efa),
    ]);

    let all = Tcp.predict(&host, &params(&[]));
    let offers = all
        .offers
        .iter()
        .map(|it| (&*it.device, &*it.nic, it.fabric));
    let over_ib = ("ib0", "mlx5_0:1", Fabric::Ethernet);
    assert!(offers.eq([("lo", "lo", Fabric::Loopback), over_ib, over_ib]));
    let refusals = all
        .refusals
        .iter()
        .map(|it| (it.device.as_deref(), it.reason));
    assert!(refusals.eq(["eth1", "efa_0:1"].map(|name| (Some(name), Reason::NoAddress))));

    host.addresses_known = false;
    let all = Tcp.predict(&host, &params(&[]));
    let offers = all.offers.iter().map(|it| (&*it.device, it.address));
    assert!(offers.eq([("lo", None), ("ib0", None), ("eth1", None)]));
}
