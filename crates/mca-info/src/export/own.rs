//! What the user and the site have told the libraries, in variables and in each library's own files.
//!
//! Every one of these libraries lets a variable override its files, so ours would silently undo them.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const OPEN_MPI: &str = "OMPI_MCA_";

#[derive(Debug)]
pub(super) struct Own {
    /// Under the name of the variable that would override it: the value, and its file.
    in_files: BTreeMap<String, (String, PathBuf)>,
}

impl Own {
    pub(super) fn read() -> Self {
        let mut in_files = BTreeMap::new();
        for (prefix, files) in [
            ("UCX_", ucx_files()),
            ("FI_", system_files("libfabric.conf", "fi_info")),
            ("NCCL_", nccl_files()),
            (OPEN_MPI, open_mpi_files()),
        ] {
            for file in files.into_iter().filter(|file| file.is_file()) {
                let text = std::fs::read(&file).unwrap_or_default();
                for (name, value) in String::from_utf8_lossy(&text).lines().flat_map(settings) {
                    let name = match prefix {
                        OPEN_MPI => format!("{prefix}{name}"),
                        _ if name.starts_with(prefix) => name.to_owned(),
                        _ => continue,
                    };
                    in_files.insert(name, (value.to_owned(), file.clone()));
                }
            }
        }
        in_files.retain(|_, (value, _)| !value.is_empty());
        Self { in_files }
    }

    /// A variable of the environment, unless it is empty.
    pub(super) fn variable(name: &str) -> Option<String> {
        let value = env::var_os(name).filter(|value| !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    }

    /// The value that the library will have if we set nothing.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        Self::variable(name).or_else(|| Some(self.in_files.get(name)?.0.clone()))
    }

    /// The setting and its source, to begin a sentence.
    pub(super) fn cite(&self, name: &str) -> Option<String> {
        if let Some(value) = Self::variable(name) {
            return Some(format!("{name}={value:?} is already set"));
        }
        let (value, file) = self.in_files.get(name)?;
        let name = name.trim_start_matches(OPEN_MPI);
        Some(format!("{name}={value:?} is set in {}", file.display()))
    }
}

/// `NAME = VALUE`, or any number of `--mca NAME VALUE`.
///
/// UCX's sections may hold only on some CPUs. All count here, which at worst leaves UCX to its defaults.
fn settings(line: &str) -> Vec<(&str, &str)> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let comment = ["#", " ;", "\t;"].iter().filter_map(|mark| line.find(mark));
    let line = &line[..comment.min().unwrap_or(line.len())];
    let words: Vec<_> = line.split_whitespace().collect();
    let pairs: Vec<_> = if line.starts_with('-') {
        let flags = words.windows(3);
        let flags = flags.filter(|three| three[0].trim_start_matches('-') == "mca");
        flags.map(|three| (three[1], three[2])).collect()
    } else {
        line.split_once('=').into_iter().collect()
    };
    let pairs = pairs.into_iter();
    pairs
        .map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])))
        .collect()
}

fn path(variable: &str) -> Option<PathBuf> {
    Own::variable(variable).map(PathBuf::from)
}

/// `name` in `/etc`, and in the `etc` of the installation that `program` belongs to.
fn system_files(name: &str, program: &str) -> Vec<PathBuf> {
    let search = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search).find_map(|bin| bin.join(program).canonicalize().ok());
    let prefix = found.as_deref().and_then(|file| file.parent()?.parent());
    let prefixes = [Path::new("/")].into_iter().chain(prefix);
    prefixes.map(|at| at.join("etc").join(name)).collect()
}

// In each of these lists, a later file overrides an earlier one.

fn ucx_files() -> Vec<PathBuf> {
    let mut files = system_files("ucx/ucx.conf", "ucx_info");
    let search = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let library = env::split_paths(&search).find(|folder| folder.join("libucs.so.0").exists());
    let folders = [
        library.map(|folder| folder.join("../etc/ucx")),
        path("HOME"),
        path("UCX_CONFIG_DIR"),
        env::current_dir().ok(),
    ];
    files.extend(folders.into_iter().flatten().map(|at| at.join("ucx.conf")));
    files
}

fn nccl_files() -> Vec<PathBuf> {
    let mut files = vec!["/etc/nccl.conf".into(), "/etc/rccl.conf".into()];
    let homes = [env::home_dir(), listed_home()].into_iter().flatten();
    match path("NCCL_CONF_FILE") {
        Some(file) => files.push(file),
        None => files.extend(homes.flat_map(|at| [at.join(".nccl.conf"), at.join(".rccl.conf")])),
    }
    files
}

/// The home folder in the password file, where NCCL looks whatever `HOME` says.
fn listed_home() -> Option<PathBuf> {
    let user = std::fs::metadata("/proc/self").ok()?.uid().to_string();
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    let mut entries = users.lines().map(|line| Vec::from_iter(line.split(':')));
    let entry = entries.find(|fields| fields.get(2) == Some(&&*user))?;
    entry.get(5).map(PathBuf::from)
}

fn open_mpi_files() -> Vec<PathBuf> {
    let mut folders = system_files("", "mpirun");
    folders.insert(0, "/etc/openmpi".into());
    folders.extend(path("OPAL_PREFIX").map(|prefix| prefix.join("etc")));
    folders.extend(
        ["MPI_SYSCONFIG", "OPAL_SYSCONFDIR"]
            .into_iter()
            .filter_map(path),
    );
    let in_each = |name| folders.iter().map(move |folder| folder.join(name));
    let named = |parameter| {
        let list = Own::variable(&format!("{OPEN_MPI}{parameter}"))?;
        Some(Vec::from_iter(list.rsplit([',', ':']).map(PathBuf::from)))
    };
    let usual = || {
        let users = env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
        in_each("openmpi-mca-params.conf").chain(users).collect()
    };
    let files = named("mca_base_param_files").or_else(|| named("mca_param_files"));
    let mut files = files.unwrap_or_else(usual);
    let tuned = ["mca_base_param_file_prefix", "mca_base_envar_file_prefix"];
    files.extend(tuned.into_iter().filter_map(named).flatten());
    files.extend(in_each("openmpi-mca-params-override.conf"));
    files
}
