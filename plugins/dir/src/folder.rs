//! Private files that appear whole, on a local or a network file system.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Who owns the files that we write. Over NFS that need not be our own user id.
    owner: u32,
}

impl Folder {
    /// Makes the folder if need be, and proves that it can be written.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        make_private(path)?;
        Ok(Self {
            path: std::path::absolute(path)?,
            owner: tempfile::tempfile_in(path)?.metadata()?.uid(),
        })
    }

    pub(crate) fn make(&self, name: &str) -> io::Result<()> {
        make_private(&self.path.join(name))
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.path.join(name);
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&self.path))?;
        file.write_all(bytes)?;
        // Closing is what sends the bytes to an NFS server, so it comes before the new name.
        Ok(file.into_temp_path().persist(path)?)
    }

    /// `None` if there is no such file of ours. Another user's is never believed.
    pub(crate) fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        // Opening the folder makes an NFS client forget that the name was missing.
        File::open(&self.path)?;
        let path = self.path.join(name);
        let read = || {
            let found = fs::symlink_metadata(&path)?;
            if !found.is_file() || found.uid() != self.owner {
                return Ok(None);
            }
            let mut bytes = Vec::new();
            File::open(&path)?.read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        };
        read().or_else(|error| {
            if is_gone(&error) {
                Ok(None)
            } else {
                Err(error)
            }
        })
    }

    /// The names in a subfolder, or with `""` in this one.
    pub(crate) fn names(&self, name: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path.join(name))?;
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names.collect())
    }

    /// Those that are numbers.
    pub(crate) fn numbers(&self, name: &str) -> io::Result<Vec<u32>> {
        let names = self.names(name)?.into_iter();
        Ok(names.filter_map(|name| name.parse().ok()).collect())
    }

    /// How long ago something of ours last changed.
    pub(crate) fn age(&self, name: &str) -> Option<Duration> {
        let found = fs::symlink_metadata(self.path.join(name)).ok()?;
        let age = found.modified().ok()?.elapsed().ok();
        age.filter(|_| found.uid() == self.owner)
    }

    /// Tidying is never worth failing a job for.
    pub(crate) fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path.join(name));
    }

    pub(crate) fn remove_if_empty(&self, name: &str) -> bool {
        fs::remove_dir(self.path.join(name)).is_ok()
    }

    pub(crate) fn remove_with_content(&self, name: &str) {
        let _ = fs::remove_dir_all(self.path.join(name));
    }
}

pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
    )
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
