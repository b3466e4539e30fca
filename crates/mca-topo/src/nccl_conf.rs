//! The settings in NCCL's and RCCL's files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Each variable that the files under `root` set, with its value and its file. As in NCCL, the user's file comes
/// before the site's, and the first line wins.
pub fn nccl_settings(
    root: &Path,
    variable: impl Fn(&str) -> Option<OsString>,
) -> BTreeMap<String, (String, PathBuf)> {
    let path = |name| variable(name).filter(|value| !value.is_empty());
    let in_home = |home: PathBuf| [home.join(".nccl.conf"), home.join(".rccl.conf")];
    let mut files = match path("NCCL_CONF_FILE") {
        Some(file) => vec![file.into()],
        // NCCL asks the user database, which may hold users that the password file lacks.
        None => {
            let homes = listed_home(root).into_iter();
            let homes = homes.chain(path("HOME").map(PathBuf::from));
            Vec::from_iter(homes.flat_map(in_home))
        }
    };
    files.extend(["etc/nccl.conf", "etc/rccl.conf"].map(|name| root.join(name)));
    let mut settings = BTreeMap::new();
    for file in files.into_iter().filter(|file| file.is_file()) {
        let bytes = std::fs::read(&file).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.filter(|line| !line.starts_with('#'));
        for (name, value) in lines.filter_map(|line| line.split_once('=')) {
            let setting = (value.trim().to_owned(), file.clone());
            settings.entry(name.trim().to_owned()).or_insert(setting);
        }
    }
    settings.retain(|_, (value, _)| !value.is_empty());
    settings
}

fn listed_home(root: &Path) -> Option<PathBuf> {
    let user = rustix::process::getuid().as_raw().to_string();
    let users = std::fs::read_to_string(root.join("etc/passwd")).ok()?;
    let mut entries = users.lines().map(|line| Vec::from_iter(line.split(':')));
    let entry = entries.find(|fields| fields.get(2) == Some(&&*user))?;
    Some(root.join(entry.get(5)?.trim_start_matches('/')))
}
