//! `plan`, as a table and as a picture.

use std::path::Path;

use mca_core::machine::PortState;

use crate::support::{Run, cluster_host, example_machine, mca_info, nic_of, save};

fn nics(layout: &str) -> Vec<String> {
    let plan = mca_info().run_on(&example_machine(), &format!("plan --json {layout}"));
    let plan = plan.exits(0).json();
    plan["ranks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rank| nic_of(rank).to_owned())
        .collect()
}

fn picture(machine: &Path, layout: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("plan {layout} --svg plan.svg");
    mca_info()
        .current_dir(&folder)
        .run_on(machine, &arguments)
        .exits(0);
    std::fs::read_to_string(folder.path().join("plan.svg")).unwrap()
}

#[test]
fn every_mapping_uses_every_nic_alike() {
    for mapping in ["core", "numa", "package", "gpu", "none"] {
        let nics = nics(&format!("--ranks 32 --map-by {mapping}"));
        for nic in ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1", "mlx5_3:1"] {
            assert_eq!(
                nics.iter().filter(|name| *name == nic).count(),
                8,
                "{mapping}"
            );
        }
    }
}

#[test]
fn ranks_may_be_placed_one_by_one() {
    let by_cpus = nics("--cpus 0-15 --cpus 16-31 --cpus 0-15 --cpus 16-31");
    assert_eq!(by_cpus, ["mlx5_0:1", "mlx5_2:1", "mlx5_1:1", "mlx5_3:1"]);
    let machine = mca_topo::Snapshot::read(example_machine()).unwrap().machine;
    let gpu = |index: usize| machine.gpus[index].location.pci.unwrap();
    let by_gpus = nics(&format!("--gpu {} --gpu {}", gpu(3), gpu(0)));
    assert_eq!(by_gpus, ["mlx5_3:1", "mlx5_0:1"]);
    assert_eq!(nics(&format!("--cpus 0 --gpu {}", gpu(2))), ["mlx5_2:1"]);
}

#[test]
fn a_rank_bound_away_from_its_gpu_is_told_so() {
    let machine = mca_topo::Snapshot::read(example_machine()).unwrap().machine;
    let gpu = machine.gpus[3].location.pci.unwrap();
    for (command, remark) in [
        ("plan", "far from its CPUs"),
        ("select", "another NUMA node"),
    ] {
        let bound_to = |cpu| {
            mca_info()
                .run_on(
                    &example_machine(),
                    &format!("{command} --gpu {gpu} --cpus {cpu}"),
                )
                .exits(0)
        };
        bound_to(0).prints(remark);
        assert!(!bound_to(31).stdout.contains(remark));
    }
}

#[test]
fn a_plan_stays_within_the_cgroup_and_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let mut host = cluster_host(1);
    host.process.allowed_cpus = (4..6).collect();
    let file = save(folder.path(), "host.json", &host);
    let plan = mca_info()
        .run_on(&file, "plan --ranks 3 --json")
        .exits(0)
        .json();
    assert_eq!(
        [0, 1, 2].map(|rank| plan["ranks"][rank]["cpus"].clone()),
        ["4", "5", "4"]
    );
    mca_info()
        .run_on(&file, "plan --ranks 3")
        .exits(0)
        .prints("CPUs 4-5 only");
}

#[test]
fn down_ports_and_far_paths_are_marked() {
    let folder = tempfile::tempdir().unwrap();
    let marks = |file: &Path| {
        let picture = picture(file, "--ranks 2 --map-by package");
        ["<rect class=\"down\"", "<path class=\"far\""].map(|mark| picture.matches(mark).count())
    };
    let mut host = cluster_host(1);
    let [down, far] = marks(&save(folder.path(), "healthy.json", &host));
    host.machine.nics[1].state = PortState::Down;
    let file = save(folder.path(), "broken.json", &host);
    assert_eq!(marks(&file), [down + 1, far + 1]);
    let table = mca_info().run_on(&file, "plan --ranks 2 --map-by package");
    table.exits(0).prints("down").prints("far");
}

#[test]
fn the_picture_in_the_docs_is_current() {
    let layout = "--ranks 4 --map-by gpu";
    let committed = std::fs::read_to_string(mca_testkit::root().join("docs/plan.svg")).unwrap();
    assert!(
        committed == picture(&example_machine(), layout),
        "run: mca-info plan --machine config/example-machine.json {layout} --svg docs/plan.svg"
    );
}
