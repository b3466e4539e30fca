//! Copying, building and running outside crates.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A crate in a folder that is kept between runs, so that it is built again only when it changes.
pub(crate) struct Outside(PathBuf);

pub(crate) fn root() -> PathBuf {
    mca_testkit::root().canonicalize().unwrap()
}

/// The files under `folder`, but for what cargo makes.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let own = entries.filter(|path| !path.ends_with("target") && !path.ends_with("Cargo.lock"));
    own.flat_map(|path| {
        if path.is_dir() {
            files(&path)
        } else {
            vec![path]
        }
    })
    .collect()
}

impl Outside {
    pub(crate) fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("outside")
            .join(name);
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    /// A copy of `examples/<name>`.
    pub(crate) fn example(name: &str) -> Self {
        let (copy, original) = (
            Self::new(name).with_our_versions(),
            root().join("examples").join(name),
        );
        for file in files(&original) {
            let text = fs::read_to_string(&file).unwrap();
            copy.write(file.strip_prefix(&original).unwrap(), &text);
        }
        copy
    }

    /// Those of the workspace's lock file, which need no download.
    pub(crate) fn with_our_versions(self) -> Self {
        fs::copy(root().join("Cargo.lock"), self.0.join("Cargo.lock")).unwrap();
        self
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// In `text`, a path that begins `../../crates` leads to the checkout.
    pub(crate) fn write(&self, file: impl AsRef<Path>, text: &str) {
        let text = text.replace("../../crates", &root().join("crates").display().to_string());
        let file = self.0.join(file);
        if fs::read_to_string(&file).ok().as_ref() != Some(&text) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
    }

    #[track_caller]
    pub(crate) fn cargo(&self, arguments: &str) -> String {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.0).args(arguments.split(' '));
        cargo
            .env("CARGO_TARGET_DIR", self.0.with_file_name("target"))
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        succeeds(cargo.env("CARGO_INCREMENTAL", "0")).0
    }

    /// A product of a debug build. All the crates share one target folder.
    pub(crate) fn built(&self, file: &str) -> PathBuf {
        self.0.with_file_name("target").join("debug").join(file)
    }

    /// The name and version of each crate that it needs, to build or to run.
    pub(crate) fn crates(&self, edges: &str) -> Vec<String> {
        let tree = self.cargo(&format!("tree --offline --prefix none --edges {edges}"));
        let lines = tree
            .lines()
            .skip(1)
            .filter_map(|line| line.split(" (").next());
        let mut crates: Vec<_> = lines.map(str::to_owned).collect();
        crates.sort();
        crates.dedup();
        crates
    }
}

/// A folder that is fit for plugins, with a copy of `library`.
pub(crate) fn installed(library: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join(library.file_name().unwrap());
    fs::copy(library, &copy).unwrap();
    for path in [folder.path(), &copy] {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

/// With none of the developer's settings.
pub(crate) fn isolated(mut command: Command) -> Command {
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs([
        ("MCA_SYSCONFDIR", "/nonexistent"),
        ("ORBIT_SYSCONFDIR", "/nonexistent"),
    ]);
    command
}

/// Whether it succeeded, its stdout and its stderr.
pub(crate) fn run(command: &mut Command) -> (bool, String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), stdout, stderr)
}

#[track_caller]
pub(crate) fn succeeds(command: &mut Command) -> (String, String) {
    let (succeeded, stdout, stderr) = run(command);
    assert!(succeeded, "{command:?}:\n{stdout}\n{stderr}");
    (stdout, stderr)
}

#[track_caller]
pub(crate) fn says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
