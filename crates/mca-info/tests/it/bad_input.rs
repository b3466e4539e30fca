//! Wrong usage, values and files: each gets a message that names the cause, and exit 2.

use std::fs;

use crate::support::{Run, cluster_host, example_machine, mca_info, save};

#[test]
fn a_machine_file_that_is_not_one_is_refused_by_every_command() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = cluster_host(1).to_json();
    let xml = "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n<object type=\"Machine\" os_";
    let contents: [(&str, &[u8]); 7] = [
        ("empty.json", b""),
        ("truncated.json", &snapshot.as_bytes()[..snapshot.len() / 2]),
        ("truncated.xml", xml.as_bytes()),
        ("foreign.json", br#"{"name": "left-pad", "version": 1}"#),
        ("foreign.xml", b"<?xml version=\"1.0\"?>\n<svg></svg>\n"),
        ("binary.xml", b"\x7fELF\x02\x01\xff\xfe\0\0"),
        ("oversized.json", b"{"),
    ];
    for (name, content) in contents {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let oversized = fs::File::options()
        .write(true)
        .open(folder.path().join("oversized.json"));
    oversized.unwrap().set_len(8 << 30).unwrap();
    fs::create_dir(folder.path().join("folder.xml")).unwrap();

    let names = contents.map(|(name, _)| name);
    for name in names.into_iter().chain(["missing.xml", "folder.xml"]) {
        for command in [
            "select --machine",
            "plan --ranks 2 --map-by none --machine",
            "check",
        ] {
            let ran = mca_info()
                .current_dir(&folder)
                .run(&format!("{command} {name}"));
            let ran = ran.exits(2).complains(name);
            assert_eq!(ran.stdout, "");
        }
    }
}

#[test]
fn absurd_arguments_are_refused() {
    for (arguments, cause) in [
        ("select --cpus=", "names no CPU"),
        ("select --cpus ,", "names no CPU"),
        ("select --cpus 999", "999"),
        ("select --cpus 0,999", "999"),
        ("select --cpus 7-3", "7-3"),
        ("select --cpus 0-99999999999", "0-3,8"),
        ("select --gpu 0000:ff:1f.7", "0000:ff:1f.7"),
        ("select --gpu 0", "PCI address"),
        ("select --gpu=", "PCI address"),
        ("select --local-rank=-1", "--local-rank"),
        ("select --mca transport_max_lanes many", "many"),
        ("select --mca transport pigeon", "pigeon"),
        ("select --tune no-such.conf", "no-such.conf"),
        ("plan", "--ranks"),
        ("plan --ranks 0 --map-by core", "--ranks"),
        ("plan --ranks 4000000000 --map-by core", "--ranks"),
        ("plan --ranks 2 --map-by moon", "moon"),
        ("plan --map-by core", "--ranks"),
        (
            "plan --ranks 2 --map-by core --cpus 0",
            "cannot be used with",
        ),
        ("plan --cpus 0 --cpus 999", "999"),
        ("plan --cpus 0 --cpus 1 --gpu 0", "once for each rank"),
        (
            "plan --ranks 2 --map-by core --svg /nonexistent/plan.svg",
            "/nonexistent/plan.svg",
        ),
    ] {
        let ran = mca_info().run_on(&example_machine(), arguments);
        assert_eq!(ran.exits(2).complains(cause).stdout, "", "{arguments}");
    }
}

#[test]
fn mapping_by_gpu_needs_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let file = save(folder.path(), "host.json", &cluster_host(1));
    mca_info()
        .run_on(&file, "plan --ranks 2 --map-by gpu")
        .exits(2)
        .complains("cannot map by gpu");
}

#[test]
fn the_picture_does_not_replace_the_machine_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = save(folder.path(), "host.json", &cluster_host(1));
    let ran = mca_info()
        .current_dir(&folder)
        .run_on(&file, "plan --ranks 2 --svg ./host.json");
    ran.exits(2).complains("machine file");
    assert_eq!(fs::read_to_string(file).unwrap(), cluster_host(1).to_json());
}

#[test]
fn a_wrong_rank_stops_only_the_commands_that_need_one() {
    let run = |command: &str| {
        let mut program = mca_info();
        program.envs([("RANK", "3"), ("WORLD_SIZE", "2")]);
        let program = program.current_dir(example_machine().parent().unwrap());
        program.run(&format!("{command} example-machine.json"))
    };
    for command in ["check", "devices --machine", "plan --ranks 2 --machine"] {
        run(command).exits(0);
    }
    run("select --machine").exits(2).complains("RANK=");
}
