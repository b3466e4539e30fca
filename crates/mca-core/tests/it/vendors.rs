//! A fabric that only its vendor's plugin knows.

use mca_core::job::Card;
use mca_core::machine::{Fabric, PciDevice};
use mca_core::select::Nearness;
use mca_core::{Offer, Reason};

use crate::world::*;

const WARP: Fabric = Fabric::other("Warp", true).unwrap();

/// Four InfiniBand ports, and in each package a card that is no NIC to the kernel.
fn site(name: &str, fabric: Fabric, pairs: &str) -> Site {
    let mut machine = machine(name, ["rd0", "rd1", "rd2", "rd3"].map(ib));
    for (address, cpus) in [("0000:11:00.0", "0-15"), ("0000:91:00.0", "16-31")] {
        let mut card = PciDevice::default();
        card.location = gpu(address, "", cpus).location;
        machine.pci_devices.push(card);
    }
    let mut site = Site::with(machine, &mocks("verbs warp"), &settings(pairs));
    let offers = site
        .machine
        .pci_devices
        .iter()
        .zip(0..)
        .map(|(card, number)| {
            let mut offer = Offer::default();
            (offer.device, offer.fabric, offer.pci) =
                (format!("warp{number}"), fabric, card.location.pci);
            offer
        });
    site.offers.get_mut("warp").unwrap().offers = offers.collect();
    site
}

#[test]
fn it_ranks_with_infiniband_by_priority_and_sits_where_its_card_does() {
    let choose = |fabric, pairs| {
        site("ash", fabric, pairs)
            .choose_for(&on_cpus("20", 0))
            .unwrap()
    };
    let choice = choose(WARP, "warp_priority=90 require=rdma,local_nic");
    assert_eq!(
        (&*chosen(&choice), choice.nearness()),
        ("warp warp1", Nearness::Cpus)
    );
    assert_eq!(choice.warnings(), [""; 0]);

    let choice = choose(WARP, "warp_priority=5");
    assert_eq!(choice.transport(), "verbs");
    assert_says(lost(&choice, "warp", "warp1").1, &["Warp at best 5"]);

    let plain = Fabric::other("Warp", false).unwrap();
    assert_eq!(
        lost(&choose(plain, "warp_priority=90"), "warp", "warp1").0,
        Reason::Fabric
    );
}

#[test]
fn two_hosts_meet_on_it_only_if_they_call_it_the_same() {
    let on = |name, fabric| site(name, fabric, "warp_priority=90");
    let job = Job::of(&[&on("ash", WARP), &on("elm", WARP)]).unwrap();
    assert_says(&job.lanes(0, 1)[0], &["warp warp0-warp0"]);
    let card = Card::from_bytes(&job.cards[0].to_bytes()).unwrap();
    assert!(card.ports().iter().any(|port| port.fabric() == WARP));

    let weft = Fabric::other("Weft", true).unwrap();
    let job = Job::of(&[&on("ash", WARP), &on("elm", weft)]).unwrap();
    assert_says(&job.lanes(0, 1)[0], &["verbs"]);
}

#[test]
fn its_name_is_a_short_word() {
    for name in ["", "a b", "a:b", "é", "abcdefghijklmnopqrstuvwx"] {
        assert_eq!(Fabric::other(name, true), None, "{name}");
    }
}
