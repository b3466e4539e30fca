//! Runs the shell blocks that have no marker, on a host of their own.

use mca_testkit::{Namespace, missing, program, root};

use crate::page::{self, Block};

fn script(block: &Block) -> Option<String> {
    let typed = (block.text.lines()).filter_map(|line| line.strip_prefix("$ "));
    match (&*block.language, &block.marker) {
        ("sh", None) => Some(block.text.clone()),
        ("console", None) => Some(Vec::from_iter(typed).join("\n")),
        _ => None,
    }
}

#[test]
fn every_command_succeeds() {
    let test = std::env::current_exe().unwrap();
    let built = test.ancestors().nth(2).unwrap();
    if !(built.join("mca-info").is_file() && built.join("mca-perf").is_file()) {
        return missing("mca-info and mca-perf, which `cargo test --workspace` builds");
    }
    let (Some(host), Some(switch), Some(_)) =
        (Namespace::new(), Namespace::new(), program("mpirun"))
    else {
        return;
    };
    host.join("eth0", &switch, "port0");
    host.address("eth0", "10.20.0.1/24");
    let search = format!("{}:{}", built.display(), std::env::var("PATH").unwrap());
    let mut failures = Vec::new();
    for page in page::all() {
        let home = tempfile::tempdir().unwrap();
        for script in page.blocks.iter().filter_map(script) {
            let mut shell = host.command("timeout");
            (shell.args(["120", "bash", "-e", "-o", "pipefail", "-c", &script]))
                .current_dir(root())
                .env("PATH", &search)
                .env("HOME", home.path())
                .env("TMPDIR", home.path())
                .env_remove("XDG_CONFIG_HOME")
                // Namespaces take root.
                .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
                .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
            let output = shell.output().unwrap();
            if !output.status.success() {
                let errors = String::from_utf8_lossy(&output.stderr);
                failures.push(format!(
                    "{}: {}\n{script}\n{errors}",
                    page.name, output.status
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
