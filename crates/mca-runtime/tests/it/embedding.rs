//! A runtime that only chooses.

use mca_runtime::mca_core::Catalog;
use mca_runtime::param::Layer;
use mca_runtime::param::figment::providers::Serialized;
use mca_runtime::{Builder, Context, Sources};

fn on_infiniband() -> Builder {
    let file = mca_testkit::root().join("config/example-machine.json");
    Context::builder()
        .sources(Sources::none())
        .machine_file(file)
}

#[test]
fn sockets_get_the_nearest_ipoib_address_whichever_transport_would_win() {
    for transports in ["", "tcp", "shm"] {
        let builder = on_infiniband()
            .set("transport", transports)
            .set("mca_strict", true);
        let context = builder.cpus("20".parse().unwrap()).build().unwrap();
        let ip = context.choose_ip().unwrap();
        assert_eq!(ip.nic().name, "ib2");
        assert_eq!(
            ip.socket_addr(7),
            (
                context.machine().nic("ib2").unwrap().addresses[0].address(),
                7
            )
                .into()
        );
    }
}

#[test]
fn what_is_added_to_the_sources_holds_whenever_they_are_given() {
    let variables = [("ORBIT_transport_max_lanes", "3")];
    let context = on_infiniband()
        .application("orbit")
        .configuration(Layer::User, Serialized::default("transport.max_lanes", 4))
        .default_value("transport_max_lanes", 5)
        .sources(Sources::none().environment(variables))
        .build()
        .unwrap();
    let settings = context
        .params()
        .entry("transport_max_lanes")
        .unwrap()
        .settings();
    assert_eq!(
        Vec::from_iter(settings.map(|setting| setting.text())),
        ["3", "4", "5", "8"]
    );
}

#[test]
fn with_no_transport_the_lists_of_interfaces_hold_and_that_of_transports_does_not() {
    let chosen = |name, value| {
        let builder = on_infiniband()
            .catalog(Catalog::new())
            .set("mca_strict", true);
        let builder = builder.default_value("transport_nic_include", "ib2");
        let context = builder.command_line(name, value).build().unwrap();
        assert!(context.choose().is_err());
        context.choose_ip().unwrap().nic().name.clone()
    };
    assert_eq!(chosen("transport", "ucx,shm"), "ib2");
    assert_eq!(chosen("transport_tcp_sndbuf", "4k"), "ib2");
    assert_eq!(chosen("transport_tcp_if_include", "ib1"), "ib1");
    assert_eq!(chosen("btl_tcp_if_include", "ib1"), "ib1");
    assert_eq!(chosen("transport_tcp_if_exclude", "ib0,ib1,ib2"), "ib3");
}

#[cfg(feature = "ucx")]
#[test]
fn a_default_that_asks_for_a_transport_gives_way_to_a_users_list() {
    let switch = "transport_ucx_enable_infiniband";
    let asking = on_infiniband().default_value(switch, true);
    let by_user = asking.clone().command_line("transport", "tcp");
    assert_eq!(
        by_user
            .clone()
            .build()
            .unwrap()
            .choose()
            .unwrap()
            .transport(),
        "tcp"
    );
    for contradicted in [
        by_user.command_line(switch, true),
        asking.default_value("transport", "tcp"),
    ] {
        let error = contradicted.build().unwrap_err().to_string();
        assert!(error.contains("ask for ucx"), "{error}");
    }
}

#[test]
fn no_default_defeats_a_users_list_however_either_is_spelt() {
    let stems = ["transport_nic", "transport_tcp_if", "btl_tcp_if"];
    let defaults = [("include", "ib0"), ("exclude", "ib1")];
    let users = [("include", "ib1"), ("exclude", "ib0")];
    for (stem, (list, port)) in stems
        .iter()
        .flat_map(|stem| defaults.map(|own| (stem, own)))
    {
        for (users_stem, (users_list, users_port)) in
            stems.iter().flat_map(|stem| users.map(|own| (stem, own)))
        {
            let context = on_infiniband()
                .set("transport", "tcp")
                .default_value(format!("{stem}_{list}"), port)
                .command_line(format!("{users_stem}_{users_list}"), users_port)
                .cpus("0".parse().unwrap())
                .build()
                .unwrap();
            let expected = match (list, users_list) {
                ("exclude", "exclude") => "ib2",
                _ => "ib1",
            };
            let (choice, ip) = (context.choose().unwrap(), context.choose_ip().unwrap());
            assert_eq!(
                [&choice.nic().name, &ip.nic().name],
                [expected; 2],
                "{stem}_{list} under {users_stem}_{users_list}"
            );
        }
    }
}

#[test]
fn a_mistyped_job_size_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let context = Context::builder()
        .sources(Sources::none())
        .set("transport", "shm")
        .set("bootstrap", "dir")
        .set("bootstrap_dir_path", folder.path().display())
        .set("bootstrap_dir_rank", 0)
        .set("bootstrap_dir_size", 2_000_000_000)
        .build();
    let error = context.unwrap().join().unwrap_err().to_string();
    assert!(error.contains("at most 16777216 ranks"), "{error}");
}
