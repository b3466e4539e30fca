//! A runtime's default lists against a user's.

use mca_core::param::Sources;

use crate::world::*;

fn site(defaults: &str, user: &str, providers: &'static str) -> Site {
    let pairs = defaults
        .split(' ')
        .map(|pair| pair.split_once('=').unwrap());
    let sources = pairs.fold(settings(user), |sources, (name, value)| {
        sources.default_value(format!("transport_{name}"), value)
    });
    let nics = [
        eth("fast0", "10.1.0.1/24").gigabits(40),
        eth("mid0", "10.2.0.1/24").gigabits(25),
        eth("slow0", "10.3.0.1/24").gigabits(10),
        ib("rd0"),
    ];
    Site::with(machine("ash", nics), &mocks(providers), &sources)
}

#[test]
fn a_default_never_defeats_a_users_list_however_either_is_spelt() {
    for (default, user, expected) in [
        ("include=fast0", "include=slow0", "slow0"),
        ("include=absent0", "include=slow0", "slow0"),
        ("exclude=slow0", "include=slow0", "slow0"),
        ("include=fast0", "exclude=fast0", "mid0"),
        ("include=fast0,slow0", "exclude=fast0", "slow0"),
        ("include=slow0", "exclude=fast0", "slow0"),
        ("exclude=fast0", "exclude=mid0", "slow0"),
    ] {
        for (low, high) in ["nic", "tcp_if"]
            .into_iter()
            .flat_map(|low| [(low, "nic"), (low, "tcp_if")])
        {
            let (default, user) = (format!("{low}_{default}"), format!("{high}_{user}"));
            let choice = site(&default, &user, "tcp").choose();
            let choice = choice.unwrap_or_else(|error| panic!("{default}, {user}: {error}"));
            assert_eq!(choice.nic().name, expected, "{default}, {user}");
        }
    }
}

#[test]
fn a_default_still_holds_for_a_transport_that_the_user_said_nothing_of() {
    let choice = site("nic_exclude=rd0", "tcp_if_include=slow0", "tcp verbs").choose();
    assert_eq!(chosen(&choice.unwrap()), "tcp slow0");
}

#[test]
fn an_empty_list_lifts_a_default_exclude() {
    let choice = site("nic_exclude=fast0", "nic_exclude=", "tcp").choose();
    assert_eq!(chosen(&choice.unwrap()), "tcp fast0");
}

#[test]
fn a_users_excludes_add_to_the_sites_override_without_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let locked = "transport = ^ucx\ntransport_nic_exclude = rd0";
    std::fs::write(folder.path().join("override.conf"), locked).unwrap();
    let sources = Sources::none()
        .environment([("MCA_SYSCONFDIR", folder.path())])
        .environment([
            ("MCA_transport", "^ofi"),
            ("MCA_transport_nic_exclude", "rd1"),
        ])
        .set("mca_strict", true);
    let machine = machine("ash", ["rd0", "rd1", "rd2"].map(ib));
    let choice = Site::with(machine, &mocks("ucx ofi verbs"), &sources)
        .choose()
        .unwrap();
    assert_eq!(chosen(&choice), "verbs rd2:1");
    assert_says(lost(&choice, "verbs", "rd0:1").1, &["override.conf:2"]);
    assert_says(
        lost(&choice, "verbs", "rd1:1").1,
        &["MCA_transport_nic_exclude"],
    );
}
