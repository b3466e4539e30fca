//! Where warnings go: the context's, a linked plugin's and a loaded plugin's.

use std::process::{Command, Stdio};

use mca_core::param::Sources;
use mca_plugin_tests::Echo;
use mca_runtime::Context;

use crate::support::{Folder, machine, provider};

const VARIABLE: &str = "MCATEST_WARNINGS";

/// Causes each kind of warning, and the plugin's twice, in the ways that the words of `how` ask for.
fn program(how: &str) {
    if how.contains("subscribed") {
        let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr);
        tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    }
    let folder = Folder::with_rust("echo");
    let builder = match how.contains("loaded") {
        true => folder.builder(),
        false => Context::builder().provider(Echo),
    };
    let verbosity = if how.contains("quiet") { -1 } else { 0 };
    let builder = builder
        .sources(Sources::none().environment([("MCA_transport_nic_inclde", "eth0")]))
        .set("transport_base_verbose", verbosity)
        .set("bootstrap", "dri,dir")
        .machine(machine());
    let context = builder.build().unwrap();
    let echo = provider(&context, "echo").unwrap();
    for _ in 0..2 {
        echo.offer(&machine(), context.params());
    }
}

fn stderr_of(how: &str, stderr: Stdio) -> String {
    let test = "warnings::each_warning_is_seen_once_with_or_without_a_subscriber";
    let output = Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact", "--nocapture"])
        .env(VARIABLE, how)
        .stderr(stderr)
        .output()
        .unwrap();
    assert!(output.status.success(), "{how}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_warning_is_seen_once_with_or_without_a_subscriber() {
    if let Ok(how) = std::env::var(VARIABLE) {
        return program(&how);
    }
    for how in ["linked", "loaded"] {
        let said = stderr_of(how, Stdio::piped());
        for part in ["nic_inclde", "`dri`", "transport/echo: at warn"] {
            let lines: Vec<_> = said.lines().filter(|line| line.contains(part)).collect();
            let is_once = matches!(lines[..], [line] if line.starts_with("mca: warning: "));
            assert!(is_once, "{how}, {part}: {said}");
        }
        assert!(
            !said.contains('\x1b') && !said.contains("at info"),
            "{said}"
        );

        assert_eq!(stderr_of(&format!("{how} quiet"), Stdio::piped()), "");

        let said = stderr_of(&format!("{how} subscribed"), Stdio::piped());
        assert_eq!(said.matches("unknown parameter").count(), 1, "{said}");
        assert!(!said.contains("mca: warning:"), "{said}");

        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        stderr_of(how, closed.into());
    }
}
