use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use mca_core::machine::{Fabric, Machine, PortState};
use mca_testkit::Namespace;
use mca_topo::Snapshot;
use mca_topo::{Detail, discover};
use rustix::thread::{self, LinkNameSpaceType};

/// Discovers from a thread in `namespace`. `/sys` still shows the outer one.
fn inside(namespace: &Namespace) -> Machine {
    let handle = File::open(format!("/run/netns/{}", namespace.name())).unwrap();
    let entering = std::thread::spawn(move || {
        let network = Some(LinkNameSpaceType::Network);
        thread::move_into_link_name_space(handle.as_fd(), network).unwrap();
        discover(Detail::Quick).unwrap()
    });
    entering.join().unwrap()
}

#[test]
fn a_namespace_shows_its_own_interfaces_addresses_and_routes() {
    let (Some(ash), Some(elm)) = (Namespace::new(), Namespace::new()) else {
        return;
    };
    for name in ["eth0", "fab0", "idle0"] {
        ash.join(name, &elm, name);
    }
    elm.run("ip link set idle0 down");
    ash.address("eth0", "10.20.0.1/24");
    ash.address("eth0", "fd00:20::1/64");
    ash.address("fab0", "10.30.0.1/24");
    ash.run(
        "ip addr add fd00:21::1/64 dev eth0 nodad preferred_lft 0
         ip addr add fd00:22::1/64 dev idle0
         ip route add default via 10.20.0.9
         ip route add fd00:99::/48 via fd00:20::9
         ip route add 10.31.0.0/16 dev fab0
         ip route add blackhole 10.32.0.0/16",
    );
    let machine = inside(&ash);
    let nic = |name| machine.nic(name).unwrap();
    let addresses = |name| -> Vec<_> {
        let all = nic(name).addresses.iter().map(ToString::to_string);
        all.filter(|address| !address.starts_with("fe80")).collect()
    };
    let routes = |name| -> Vec<_> {
        let all = nic(name).routes.iter();
        all.map(|route| format!("{} {}", route.destination, route.by_gateway))
            .filter(|route| !route.starts_with("fd00:21"))
            .collect()
    };
    assert_eq!(addresses("eth0"), ["10.20.0.1/24", "fd00:20::1/64"]);
    assert_eq!(addresses("idle0"), [""; 0], "tentative");
    assert_eq!(routes("eth0"), ["0.0.0.0/0 true", "fd00:99::/48 true"]);
    assert_eq!(routes("fab0"), ["10.31.0.0/16 false"]);
    assert_eq!(nic("eth0").state, PortState::Up);
    assert_eq!(nic("idle0").state, PortState::Down);
    assert_eq!(nic("lo").fabric, Fabric::Loopback);
    assert!(nic("eth0").is_virtual && nic("eth0").location.pci.is_none());

    let other = inside(&elm);
    assert_eq!(machine.host_id, inside(&ash).host_id);
    assert!(machine.host_id != other.host_id && machine.memory_id != other.memory_id);
}

#[test]
fn quick_and_full_agree_on_all_that_a_choice_reads() {
    let quick = discover(Detail::Quick).unwrap();
    let full = discover(Detail::Full).unwrap();
    let places = |machine: &Machine| -> Vec<_> {
        let physical = machine.nics.iter().filter(|nic| !nic.is_virtual);
        physical
            .map(|nic| (nic.name.clone(), nic.location.pci))
            .collect()
    };
    assert_eq!(places(&quick), places(&full));
    assert_eq!((&quick.cpus, &quick.host_id), (&full.cpus, &full.host_id));
    assert_eq!(
        (quick.numa_nodes, quick.packages),
        (full.numa_nodes, full.packages)
    );
    assert!(!full.cores.is_empty());
}

#[test]
fn the_binding_is_the_threads_own() {
    let machine = discover(Detail::Quick).unwrap();
    let cpu = mca_topo::this_process(&machine).cpus.iter().last().unwrap();
    let bound = std::thread::spawn(move || {
        let mut only = thread::CpuSet::new();
        only.set(cpu as usize);
        thread::sched_setaffinity(None, &only).unwrap();
        let seen = discover(Detail::Full).unwrap();
        assert_eq!(seen.cpus, machine.cpus);
        mca_topo::this_process(&seen)
    });
    let process = bound.join().unwrap();
    assert_eq!(process.cpus.to_string(), cpu.to_string());
    assert!(process.cpus.is_subset(&process.allowed_cpus));
}

#[test]
fn this_hosts_own_xml_matches_the_live_host() {
    let Some(lstopo) = mca_testkit::program("lstopo-no-graphics") else {
        return;
    };
    let live = discover(Detail::Full).unwrap();
    let export = ["--disallowed", "--of", "xml", "-"];
    let output = Command::new(lstopo).args(export).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let stored = Snapshot::parse(&text).unwrap().machine;
    assert_eq!((&stored.cpus, &stored.cores), (&live.cpus, &live.cores));
    assert_eq!(stored.numa_nodes, live.numa_nodes);
    for nic in stored.nics.iter().filter(|nic| nic.location.pci.is_some()) {
        let place = &live.nic(&nic.name).unwrap().location;
        assert_eq!(
            (nic.location.pci, &nic.location.bridges),
            (place.pci, &place.bridges)
        );
    }
}

#[test]
fn a_token_bucket_sets_an_interfaces_bandwidth() {
    let Some(host) = Namespace::new() else { return };
    host.join("slow0", &host, "wide0");
    host.run(
        "tc qdisc add dev slow0 root tbf rate 500mbit burst 256k latency 50ms
         tc qdisc add dev wide0 root tbf rate 40gbit burst 4m latency 50ms",
    );
    let machine = inside(&host);
    let bandwidth = |name| machine.nic(name).unwrap().bandwidth;
    assert_eq!(bandwidth("slow0"), Some(500_000_000));
    // A veth's own 10 Gb/s counts too, where `/sys` is the namespace's.
    assert!(
        [10, 40]
            .map(|giga| Some(giga * 1_000_000_000))
            .contains(&bandwidth("wide0"))
    );
}

#[test]
fn an_interface_has_its_other_names_its_mtu_and_its_own_address_first() {
    let Some(host) = Namespace::new() else { return };
    host.join("eth0", &host, "far0");
    host.run(
        "ip link set eth0 mtu 9000
         ip link property add dev eth0 altname enp1s0
         ip addr add 10.21.0.1/24 dev eth0 preferred_lft 0
         ip addr add 10.20.0.4/32 dev eth0
         ip addr add 10.20.0.50/24 dev eth0 valid_lft 600 preferred_lft 600
         ip addr add 10.20.0.5/24 dev eth0 label eth0:vip
         ip addr add fd00::50/64 dev eth0 nodad
         sleep 0.02
         ip addr add fd00::5/64 dev eth0 nodad",
    );
    let machine = inside(&host);
    let nic = machine.nic("eth0").unwrap();
    assert_eq!(nic.aliases, ["enp1s0"]);
    let labelled = ("10.20.0.5".parse().unwrap(), "eth0:vip".to_owned());
    assert_eq!(nic.labels, [labelled].into());
    assert_eq!(nic.mtu, Some(9000));
    let addresses = nic.addresses.iter().filter(|own| !own.is_link_local());
    assert_eq!(
        Vec::from_iter(addresses.map(ToString::to_string)).join(" "),
        "10.20.0.50/24 fd00::50/64 fd00::5/64 10.20.0.4/32 10.20.0.5/24 10.21.0.1/24"
    );
}

#[test]
fn routes_by_link_local_next_hops_show_on_each_uplink() {
    let (Some(host), Some(leaf)) = (Namespace::new(), Namespace::new()) else {
        return;
    };
    for name in ["up0", "up1"] {
        host.join(name, &leaf, name);
    }
    host.run(
        "ip route add 10.1.0.0/16 via inet6 fe80::9 dev up0
         ip route add 10.2.0.0/16 nexthop via inet6 fe80::9 dev up0 nexthop via inet6 fe80::9 dev up1
         ip nexthop add id 1 via fe80::9 dev up0
         ip nexthop add id 2 via fe80::9 dev up1
         ip nexthop add id 3 group 1/2
         ip route add 10.3.0.0/16 nhid 3
         ip route add 10.4.0.0/16 nhid 2",
    );
    // In the second mode, a route gives only its object's id.
    for mode in [1, 0] {
        host.run(&format!(
            "echo {mode} > /proc/sys/net/ipv4/nexthop_compat_mode"
        ));
        let machine = inside(&host);
        let routes = |name| {
            let far = machine
                .nic(name)
                .unwrap()
                .routes
                .iter()
                .filter(|route| route.by_gateway);
            Vec::from_iter(far.map(|route| route.destination.to_string())).join(" ")
        };
        assert_eq!(routes("up0"), "10.1.0.0/16 10.2.0.0/16 10.3.0.0/16");
        assert_eq!(routes("up1"), "10.2.0.0/16 10.3.0.0/16 10.4.0.0/16");
    }
}
