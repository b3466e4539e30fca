//! Whether a file is fit to be given to the dynamic linker.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The real path of a library that is whole, and that no other user can change.
pub(crate) fn vet(path: &Path) -> Result<PathBuf, String> {
    let resolve = |path: &Path| {
        path.canonicalize()
            .map_err(|error| format!("it cannot be read: {error}"))
    };
    let real = resolve(path)?;
    // Whoever can write the folder that holds a symbolic link can point it elsewhere.
    check_writers(&resolve(path.parent().unwrap_or(path))?, 1)?;
    check_writers(&real, 2)?;
    check_whole(&real)?;
    Ok(real)
}

/// Checks `path` and every folder above it. The first `strict` must be closed to others. Above those, the sticky
/// bit will do, as on `/tmp`: others can add names there, but not replace ours.
fn check_writers(path: &Path, strict: usize) -> Result<(), String> {
    // The owners of the program and of the root folder could already run code in this process.
    let owner = |path| fs::metadata(path).ok().as_ref().map(Metadata::uid);
    let trusted = [
        Some(0),
        Some(rustix::process::geteuid().as_raw()),
        owner("/proc/self/exe"),
        owner("/"),
    ];
    for (height, part) in path.ancestors().enumerate() {
        let shown = part.display();
        let metadata =
            fs::metadata(part).map_err(|error| format!("{shown} cannot be read: {error}"))?;
        if !trusted.contains(&Some(metadata.uid())) {
            return Err(format!(
                "{shown} belongs to another user ({}); it must belong to you, root or the program's owner",
                metadata.uid()
            ));
        }
        let sticky = metadata.mode() & 0o1000 != 0 && height >= strict;
        if metadata.mode() & 0o022 != 0 && !sticky {
            return Err(format!(
                "other users can write {shown}; close it with `chmod go-w`, or move the plugin"
            ));
        }
    }
    Ok(())
}

/// The dynamic linker dies of SIGBUS on a library that was copied only in part.
fn check_whole(path: &Path) -> Result<(), String> {
    let unreadable = |error| format!("it cannot be read: {error}");
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    if metadata.len() == 0 {
        return Err("it is empty".to_owned());
    }
    let mut header = [0; 64];
    let read = File::open(path)
        .map_err(unreadable)?
        .read_exact(&mut header);
    if read.is_err() || !header.starts_with(b"\x7fELF") {
        return Err("it is not a shared library".to_owned());
    }
    // A 64-bit little-endian file. Linkers put the section table last.
    if header[4..6] == [2, 1] {
        let field = |at: usize, len: usize| {
            header[at..at + len]
                .iter()
                .rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        let end = field(0x28, 8).saturating_add(field(0x3a, 2) * field(0x3c, 2));
        if end > metadata.len() {
            return Err(format!(
                "it is cut short, at {} of {end} bytes; copy it again",
                metadata.len()
            ));
        }
    }
    Ok(())
}
