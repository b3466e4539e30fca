//! What the workspace's tests share: skipping, made-up machines, network namespaces, a CUDA driver and a check of imports.
//!
//! It is not part of the stable interface.

pub mod cuda;
mod imports;
pub mod machines;
mod netns;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

pub use imports::assert_no_import_circle;
pub use netns::Namespace;

/// Reports that a test lacks `what`: a loud skip for a user, a failure under `CI=true`.
pub fn missing(what: &str) {
    assert!(
        std::env::var("CI").as_deref() != Ok("true"),
        "CI needs {what}"
    );
    skip(what);
}

/// Says that a test was left out. The harness does not capture direct writes, so it shows.
pub fn skip(what: &str) {
    let test = std::thread::current();
    let test = test.name().unwrap_or("test");
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: needs {what}");
}

/// For a test that forks, or that counts or limits what belongs to the whole process. If this is
/// false, the test has just passed in a process of its own, and should return.
pub fn is_alone() -> bool {
    is_alone_with(&[])
}

/// As [`is_alone`], with these variables set in that process.
pub fn is_alone_with(variables: &[(String, String)]) -> bool {
    if std::env::var_os("MCATEST_ALONE").is_some() {
        return true;
    }
    let test = std::thread::current();
    let mut command = std::process::Command::new(std::env::current_exe().expect("it has a path"));
    let output = inherit_no_sockets(&mut command)
        .args([
            "--exact",
            test.name().expect("a test's thread has its name"),
        ])
        .env("MCATEST_ALONE", "1")
        .envs(variables.iter().cloned())
        .stderr(std::process::Stdio::inherit())
        .output()
        .expect("the test program starts");
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains(" 1 passed"), "{}: {said}", output.status);
    false
}

/// Keeps a long-lived child from holding open the listeners of other tests' libraries. It then starts by a slower fork.
#[allow(unsafe_code)]
pub fn inherit_no_sockets(command: &mut std::process::Command) -> &mut std::process::Command {
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe {
        command.pre_exec(|| {
            libc::syscall(
                libc::SYS_close_range,
                3,
                u32::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            );
            Ok(())
        });
    }
    command
}

/// How often to repeat something: `thorough` times if `MCATEST_THOROUGH` is set.
pub fn rounds(quick: u64, thorough: u64) -> u64 {
    std::env::var_os("MCATEST_THOROUGH").map_or(quick, |_| thorough)
}

/// The root of the checkout.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Finds a program on `PATH`, or reports it as [`missing`].
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    if found.is_none() {
        missing(&format!("the program `{name}`"));
    }
    found
}
