//! What was read, where each value came from, and Open MPI's names for components.

use std::fs;

use crate::support::{Run, example_machine, mca_info};

#[test]
fn path_lists_each_place_as_read_absent_or_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path();
    fs::write(
        site.join("params.conf"),
        "mca_component_path = /nonexistent",
    )
    .unwrap();
    fs::write(site.join("mca-params.conf"), "transport = tcp").unwrap();
    let path = |arguments| mca_info().env("MCA_SYSCONFDIR", site).run(arguments);
    let listed = path("--path --json").exits(0).json();
    let rows = listed["paths"].as_array().unwrap().iter().map(|row| {
        let [kind, path, state] = ["kind", "path", "state"].map(|key| row[key].as_str().unwrap());
        format!(
            "{kind} {} {state}",
            path.replace(site.to_str().unwrap(), "site")
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            "system site read",
            "system site/mca-params.conf ignored",
            "system site/params.conf read",
            "system site/params.toml absent",
            "override site/override.conf absent",
            "override site/override.toml absent",
            "plugins /nonexistent absent",
        ]
    );
    fs::write(site.join("override.conf"), "nonsense").unwrap();
    path("--path")
        .exits(2)
        .prints("override  read")
        .complains("override.conf:1");
}

#[test]
fn a_listing_names_the_variable_and_keeps_ompi_infos_source() {
    let changed = |format| {
        mca_info()
            .env("MCA_TRANSPORT", "tcp")
            .arg("--changed")
            .run(format)
            .exits(0)
    };
    changed("")
        .prints("data source: environment,")
        .prints("Variable: MCA_TRANSPORT");
    changed("--parsable")
        .prints(":source:environment\n")
        .prints(":variable:MCA_TRANSPORT\n");
    assert_eq!(
        changed("--json").json()["parameters"][0]["variable"],
        "MCA_TRANSPORT"
    );
}

#[test]
fn a_listing_shows_that_excludes_add_up() {
    let ran = mca_info()
        .env("MCA_transport", "^ucx")
        .run("--changed --mca transport ^ofi");
    ran.exits(0)
        .prints("Adds to: transport=\"^ucx\" from environment (MCA_transport)");
}

#[test]
fn vader_and_sm_are_shm() {
    for names in ["transport vader", "transport sm", "btl sm", "btl vader"] {
        let ran = mca_info().run(&format!(
            "--param {names} --level 9 --mca transport_vader_ring_size 1m"
        ));
        assert_eq!(
            ran.exits(0)
                .prints("\"transport_shm_ring_size\" (current value: \"1048576\"")
                .stderr,
            ""
        );
    }
    let ran = mca_info().run_on(
        &example_machine(),
        "devices --json --mca transport vader --mca strict 1",
    );
    let transports = ran.exits(0).json()["transports"].take();
    let allowed = transports
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| !one["priority"].is_null());
    assert_eq!(
        Vec::from_iter(allowed.map(|one| &one["transport"])),
        ["shm"]
    );
}

#[test]
fn select_shows_the_address_for_a_runtimes_own_sockets() {
    let ran = mca_info().run_on(&example_machine(), "select --ip --cpus 20 --mca strict 1");
    ran.exits(0).prints("ib2 is nearest to CPU 20");
}
