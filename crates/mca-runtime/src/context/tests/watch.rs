//! Which sockets are opened beside links that cannot report a death.

use mca_core::job::Card;
use mca_core::job::Route;

use super::*;

/// Offers every address of the host.
struct Sockets {
    name: &'static str,
    reports_death: bool,
    opens: bool,
}

impl Component for Sockets {
    fn describe(&self) -> Description {
        Description::new(self.name, "1", 30, "Sockets")
    }
}

impl Provider for Sockets {
    fn predict(&self, machine: &Machine, _: &Params) -> Offers {
        let mut all = Offers::default();
        for nic in &machine.nics {
            all.offers.extend(nic.addresses.iter().map(|&address| {
                let mut offer = Offer::new(nic, &nic.name, nic.fabric);
                offer.address = Some(address);
                offer
            }));
        }
        all
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let name = format!("{} {}", self.name, opening.offer.device);
        match self.opens {
            true => Ok(Box::new(Mute(name, self.reports_death))),
            false => Err(LinkError::new("no port is free")),
        }
    }
}

/// Host `n`, where only `deaf` cannot report a death.
fn host(n: u8, transports: &str, tcp_opens: bool) -> Builder {
    let nic = |name, fabric, address: &str| {
        let mut nic = Nic::interface(name);
        (nic.fabric, nic.addresses) = (fabric, vec![address.parse().unwrap()]);
        nic
    };
    let mut machine = Machine::default();
    (machine.name, machine.host_id) = (format!("node{n}"), format!("id{n}"));
    (machine.cpus, machine.addresses_known) = ((0..2).collect(), true);
    machine.nics = vec![
        nic("lo", Fabric::Loopback, "127.0.0.1/8"),
        nic("eth0", Fabric::Ethernet, &format!("10.0.0.{n}/24")),
        nic("eth1", Fabric::Ethernet, &format!("10.0.1.{n}/24")),
    ];
    let providers = ["deaf", "alert", "tcp"].map(|name| Sockets {
        name,
        reports_death: name != "deaf",
        opens: name != "tcp" || tcp_opens,
    });
    let builder = builder(&[]).machine(machine).set("transport", transports);
    let builder = builder.set("transport_deaf_priority", 90);
    providers.into_iter().fold(builder, Builder::provider)
}

fn open(builder: Builder) -> Card {
    let (card, links) = builder.build().unwrap().links_for(&[]).unwrap();
    let listed = card
        .ports()
        .iter()
        .map(|port| format!("{} {}", port.transport, port.nic));
    assert!(
        links
            .iter()
            .map(|link| link.address())
            .eq(listed.map(Vec::from))
    );
    Card::from_bytes(&card.to_bytes()).unwrap()
}

fn tcp_ports(card: &Card) -> Vec<&str> {
    let ports = card.ports().iter().filter(|port| port.transport == "tcp");
    ports.map(|port| &*port.nic).collect()
}

/// The NIC of the watch, which both ends must agree on.
fn watched<'a>(a: &'a Card, b: &Card) -> Option<&'a str> {
    let [there, back]: [Route; 2] = [(a, b), (b, a)].map(|(a, b)| route(a, b, None).unwrap());
    let pair = there.watch.map(|lane| (lane.local, lane.remote));
    assert_eq!(pair, back.watch.map(|lane| (lane.remote, lane.local)));
    let port = &a.ports()[pair?.0];
    assert_eq!(port.transport, "tcp");
    assert_eq!(port.address, a.ports()[there.lanes[0].local].address);
    Some(&port.nic)
}

#[test]
fn an_excluded_tcp_watches_on_the_lanes_own_address_and_changes_nothing_else() {
    let [a, neighbour, b] = [1, 1, 2].map(|n| open(host(n, "deaf", true)));
    assert_eq!(tcp_ports(&a), ["lo", "eth0", "eth1"]);
    assert_eq!(watched(&a, &b), Some("eth0"));
    assert_eq!(watched(&a, &neighbour), Some("lo"));
    assert_eq!(route(&a, &a, None).unwrap().watch, None);
    let narrow = open(host(3, "deaf", true).set("transport_nic_include", "eth1"));
    assert_eq!(tcp_ports(&narrow), ["eth1"]);
    assert_eq!(watched(&a, &narrow), Some("eth1"));

    let unwatched = open(host(1, "deaf", true).set("transport_watch", false));
    assert!(tcp_ports(&unwatched).is_empty() && watched(&unwatched, &b).is_none());
    let lanes = |from| route(from, &narrow, None).unwrap().lanes;
    assert_eq!(lanes(&a), lanes(&unwatched));
    let only_tcp = open(host(2, "tcp", true));
    assert!(route(&a, &only_tcp, None).is_err());
    let refusal = |card| agree(&[card, only_tcp.clone()]).unwrap_err();
    assert_eq!(refusal(a), refusal(unwatched));
}

#[test]
fn tcp_that_is_open_anyway_serves() {
    let [a, b] = [1, 2].map(|n| open(host(n, "deaf,tcp", true)));
    let unwatched = open(host(1, "deaf,tcp", true).set("transport_watch", false));
    assert_eq!(tcp_ports(&a), tcp_ports(&unwatched));
    assert_eq!(watched(&a, &b), Some("eth0"));
    assert_eq!(watched(&unwatched, &b), None);
    assert_eq!(watched(&a, &open(host(3, "deaf", true))), Some("eth0"));
}

#[test]
fn there_is_no_watch_where_none_is_needed_or_none_opens() {
    let [a, b] = [1, 2].map(|n| open(host(n, "tcp", true)));
    assert_eq!(watched(&a, &b), None);
    for (transports, tcp_opens) in [("alert", true), ("deaf", false)] {
        let [a, b] = [1, 2].map(|n| open(host(n, transports, tcp_opens)));
        assert!(tcp_ports(&a).is_empty() && watched(&a, &b).is_none());
    }
}
