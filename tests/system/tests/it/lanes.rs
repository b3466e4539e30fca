//! Large messages between two hosts that have two devices each.

use mca_system::{Launcher, Order, Process, Settings, Switch, bytes_sent, connect};
use mca_testkit::Namespace;

use crate::{installed, launcher};

const DEVICES: [&str; 2] = ["fab0", "fab1"];
const LEN: usize = 1 << 20;

fn two_cables() -> Option<[Namespace; 2]> {
    let hosts = [Namespace::new()?, Namespace::new()?];
    for (net, device) in (40..).zip(DEVICES) {
        hosts[0].join(device, &hosts[1], device);
        hosts[0].address(device, &format!("10.{net}.0.1/24"));
        hosts[1].address(device, &format!("10.{net}.0.2/24"));
    }
    Some(hosts)
}

/// Sends one large message each way, and checks that it was spread evenly over so many devices,
/// by the kernel's count and by the endpoint's.
#[track_caller]
fn spread(hosts: &[Namespace; 2], settings: Settings<'_>, devices: usize) -> [Process; 2] {
    let launcher: Launcher = launcher().with(settings);
    let mut ranks = hosts
        .each_ref()
        .map(|host| launcher.clone().on(host).start());
    connect(&mut ranks);
    let counters = || {
        hosts
            .each_ref()
            .map(|host| DEVICES.map(|device| bytes_sent(host, device)))
    };
    let before = counters();
    Process::all_to_all(&mut ranks, &[LEN]);
    let after = counters();

    let share = (LEN / devices) as u64;
    let is_a_share = |bytes: u64| (share * 3 / 4..share * 3 / 2).contains(&bytes);
    for (index, rank) in ranks.iter_mut().enumerate() {
        let lanes = rank.lanes(1 - index as u32);
        let on_wire = [0, 1].map(|device| after[index][device] - before[index][device]);
        let context = format!("{settings:?}: {on_wire:?} bytes sent, {lanes:?}");
        let busy = on_wire.into_iter().filter(|&bytes| is_a_share(bytes));
        assert_eq!(busy.count(), devices, "{context}");
        for (device, bytes) in DEVICES.into_iter().zip(on_wire) {
            let here = lanes.iter().filter(|lane| lane.nic == device);
            let claimed: u64 = here.map(|lane| lane.sent + lane.received).sum();
            assert_eq!(
                claimed > share / 2,
                is_a_share(bytes),
                "{device}: {context}"
            );
        }
    }
    ranks
}

#[test]
fn tcp_uses_both_devices_from_two_lanes_on_in_every_mode() {
    let Some(hosts) = two_cables() else { return };
    for mode in ["auto", "am", "get", "put", "rkey_ptr"] {
        for max_lanes in 1..=8_usize {
            let lanes = max_lanes.to_string();
            let settings = [
                ("transport_max_lanes", &*lanes),
                ("transport_rndv_mode", mode),
            ];
            spread(&hosts, &settings, max_lanes.min(2));
        }
    }
}

#[test]
fn two_devices_on_one_subnet_each_carry_a_lane_only_with_arp_ignore() {
    for arp_ignore in [1, 0] {
        let Some(switch) = Switch::new() else { return };
        let hosts = [1, 3].map(|first| {
            let host = Namespace::new().unwrap();
            for (last, device) in (first..).zip(DEVICES) {
                switch.plug(&host, device, &[&format!("10.30.0.{last}/24")]);
            }
            host.run(&format!(
                "echo {arp_ignore} | tee /proc/sys/net/ipv4/conf/*/arp_ignore"
            ));
            host
        });
        let mut ranks = spread(&hosts, &[], 1 + arp_ignore);
        let warnings: Vec<String> = ranks[0].ask(Order::Warnings);
        let named = warnings.iter().filter(|text| text.contains("arp_ignore=1"));
        assert_eq!(named.count(), 1 - arp_ignore, "{warnings:?}");
    }
}

/// With remote memory, the roles compete for the slots. Two must still cover both devices.
fn roles_share_the_slots(transport: &str, cases: &[(&str, usize)]) {
    if !installed(transport) {
        return;
    }
    let Some(hosts) = two_cables() else { return };
    for &(mode, max_lanes) in cases {
        let settings = [
            ("transport", transport),
            ("transport_ofi_provider_include", "tcp"),
            ("transport_max_lanes", &max_lanes.to_string()),
            ("transport_rndv_mode", mode),
        ];
        spread(&hosts, &settings, max_lanes.min(2));
    }
}

#[test]
fn ucx_uses_both_devices_from_two_lanes_on_in_every_mode() {
    let modes = ["auto", "am", "get", "put", "rkey_ptr"];
    let cases = modes.map(|mode| [1, 2, 3, 8].map(|max_lanes| (mode, max_lanes)));
    roles_share_the_slots("ucx", cases.as_flattened());
}

#[test]
fn ofi_uses_both_devices_from_two_lanes_on() {
    roles_share_the_slots("ofi", &[("auto", 1), ("get", 2), ("put", 8), ("am", 2)]);
}
