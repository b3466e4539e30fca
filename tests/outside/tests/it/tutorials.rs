//! The manual's whole crates, made from its own blocks.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::{Outside, isolated, root, run, succeeds};

fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let fence = format!("{language}\n");
    let blocks = page.split("```").filter_map(|it| it.strip_prefix(&fence));
    blocks.map(str::to_owned).collect()
}

/// What a console block shows after its command.
fn shown(console: &str) -> &str {
    console.split_once('\n').unwrap().1
}

fn build(name: &str, manifest: &str, main: &str) -> impl Fn() -> Command + use<> {
    let outside = Outside::new(name).with_our_versions();
    let manifest = manifest.replace("../mca/crates", "../../crates") + "\n[workspace]\n";
    outside.write("Cargo.toml", &manifest);
    outside.write("src/main.rs", main);
    outside.cargo("build --offline");
    let (program, home) = (outside.built(name), tempfile::tempdir().unwrap());
    move || {
        let mut command = isolated(Command::new(&program));
        command.env("HOME", home.path());
        command.env("MCA_transport_nic_include", "lo");
        command
    }
}

#[test]
fn the_first_program_prints_what_its_page_shows() {
    let page = |language| blocks("first-program.md", language);
    let manifest = r#"
        package = { name = "hello", edition = "2024" }
        dependencies.mca-runtime.path = "../mca/crates/mca-runtime"
    "#;
    let hello = build("hello", manifest, &page("rust")[0]);
    assert_eq!(succeeds(&mut hello()).0, shown(&page("console")[0]));
}

#[test]
fn the_service_prints_what_its_page_shows() {
    let page = |language| blocks("async.md", language);
    let service = build("service", &page("toml")[0], &page("rust,ignore").concat());
    let mut serve = service();
    serve.args(["serve", "127.0.0.1:0"]).stdout(Stdio::piped());
    let mut server = serve.spawn().unwrap();
    let mut log = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = log.next().unwrap().unwrap().replace("listening on ", "");
    let (_, said, errors) = run(service().args(["call", &address]));
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(said, shown(&page("console")[1]), "{errors}");
}
