//! What the user and the site have told the libraries: in variables, in each library's files, and in the command.
//!
//! Every one of these libraries lets a variable override its files, so ours would silently undo them.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mca_core::param::Sources;
use mca_topo::nccl_settings;

const OPEN_MPI: &str = "OMPI_MCA_";

/// Under the name of the variable that would override it: each value, and the words that cite it.
#[derive(Debug, Default)]
pub(super) struct Own(BTreeMap<String, (String, String)>);

impl Own {
    pub(super) fn read(command: &[OsString], serves_open_mpi: bool) -> Self {
        let mut own = Self::default();
        for file in ini_files().into_iter().filter(|file| file.is_file()) {
            let text = std::fs::read(&file).unwrap_or_default();
            for line in String::from_utf8_lossy(&text).lines() {
                ini_setting(line).inspect(|(name, value)| own.add(name, value, file.display()));
            }
        }
        for (name, (value, file)) in nccl_settings(Path::new("/"), |name| env::var_os(name)) {
            own.add(&name, &value, file.display());
        }
        let given = in_command(command);
        let sources = Sources::standard().environment(env::vars_os());
        for setting in sources.environment(&given).open_mpi_settings() {
            let (name, file) = (
                OPEN_MPI.to_owned() + setting.name(),
                setting.source().path(),
            );
            file.inspect(|file| own.add(&name, setting.text(), file.display()));
        }
        for (name, value) in given {
            own.add(&name, &value, "the command");
        }
        // Open MPI takes only these of the providers that libfabric shows it.
        for part in ["opal_common", "mtl", "btl"] {
            let name = format!("{OPEN_MPI}{part}_ofi_provider_include");
            if serves_open_mpi && let Some(list) = own.get(&name).zip(own.cite(&name)) {
                own.0.entry("FI_PROVIDER".to_owned()).or_insert(list);
            }
        }
        own
    }

    fn add(&mut self, name: &str, value: &str, place: impl std::fmt::Display) {
        let written = name.trim_start_matches(OPEN_MPI);
        let cited = format!("{written}={value:?} is set in {place}");
        match value {
            "" => self.0.remove(name),
            _ => self.0.insert(name.to_owned(), (value.to_owned(), cited)),
        };
    }

    /// A variable of the environment, unless it is empty.
    pub(super) fn variable(name: &str) -> Option<String> {
        let value = env::var_os(name).filter(|value| !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    }

    /// The value that the library will have if we set nothing.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        Self::variable(name).or_else(|| Some(self.0.get(name)?.0.clone()))
    }

    /// Whether the user has given `name` another value than `ours`.
    pub(super) fn differs(&self, name: &str, ours: &str) -> bool {
        self.get(name).is_some_and(|theirs| theirs != ours)
    }

    /// The setting and its source, to begin a sentence.
    pub(super) fn cite(&self, name: &str) -> Option<String> {
        let variable = Self::variable(name).map(|value| format!("{name}={value:?} is already set"));
        variable.or_else(|| Some(self.0.get(name)?.1.clone()))
    }
}

/// The variables that an `mpirun` in the command will set for its ranks, also within `sh -c`.
fn in_command(command: &[OsString]) -> BTreeMap<String, String> {
    let text = command.join(" ".as_ref());
    let text = text.to_string_lossy().replace(['"', '\''], "");
    let words = Vec::from_iter(text.split_whitespace());
    let setting = |at: usize| {
        let (prefix, (name, value)) = match words[at..] {
            ["--mca" | "-mca" | "--gmca" | "-gmca", name, value, ..] => (OPEN_MPI, (name, value)),
            ["--tune" | "-tune", files, ..] => (OPEN_MPI, ("mca_base_envar_file_prefix", files)),
            ["-x", pair, ..] if !pair.contains('$') => ("", pair.split_once('=')?),
            _ => return None,
        };
        Some((format!("{prefix}{name}"), value.to_owned()))
    };
    (0..words.len()).filter_map(setting).collect()
}

/// `NAME = VALUE` or `NAME: VALUE`. UCX's sections may hold only on some CPUs. All count here, which at worst leaves
/// UCX to its defaults.
fn ini_setting(line: &str) -> Option<(&str, &str)> {
    let comment = ["#", " ;", "\t;"].iter().filter_map(|mark| line.find(mark));
    let (name, value) = line[..comment.min().unwrap_or(line.len())].split_once(['=', ':'])?;
    let name = name.trim_start_matches('\u{feff}').trim();
    Some((name, value.trim().trim_matches(['"', '\''])))
}

/// The `etc` of the installation that `file` belongs to, if a folder in `variable` holds that.
fn installation(variable: &str, file: &str) -> Option<PathBuf> {
    let search = env::var_os(variable)?;
    let found = env::split_paths(&search).find_map(|at| at.join(file).canonicalize().ok())?;
    Some(found.parent()?.parent()?.join("etc"))
}

/// UCX's and libfabric's. A later file overrides an earlier one.
fn ini_files() -> Vec<PathBuf> {
    let mut files = vec!["/etc/libfabric.conf".into(), "/etc/ucx/ucx.conf".into()];
    files.extend(installation("PATH", "fi_info").map(|etc| etc.join("libfabric.conf")));
    let ucx = [("PATH", "ucx_info"), ("LD_LIBRARY_PATH", "libucs.so.0")].into_iter();
    let installed = ucx.filter_map(|(variable, file)| installation(variable, file));
    let named = ["HOME", "UCX_CONFIG_DIR"].map(Own::variable).into_iter();
    let folders = installed.flat_map(|etc| [etc.join("ucx"), etc]);
    let folders = folders.chain(named.flatten().map(PathBuf::from));
    let folders = folders.chain(env::current_dir());
    files.extend(folders.map(|at| at.join("ucx.conf")));
    files
}
