//! From a file to its table, whatever the framework.

use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::table::{self, MAGIC};

/// Loads a trusted file, and copies its table. It reads the magic number, then the version, and only then the rest.
///
/// `T` must begin with a header, and zeroes must be valid for it.
pub(super) unsafe fn table<T>(
    path: &Path,
    framework: &str,
    name: &str,
    version: u32,
) -> Result<T, String> {
    // The plugin would bring a second C library into the process.
    if cfg!(target_feature = "crt-static") {
        return Err("this program is linked statically; link the plugin into it".to_owned());
    }
    // SAFETY: the user named the folder, and no one else can write the file. `RTLD_NOW` makes a missing
    // symbol an error here rather than a crash later.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let (error, file) = (error.to_string(), format!("{}: ", path.display()));
        format!("it does not load: {}", error.trim_start_matches(&file))
    })?;
    // Never unloaded, even if refused: its constructors may have left threads or callbacks behind.
    let library = std::mem::ManuallyDrop::new(library);
    let symbol = format!("mca_{framework}_{name}_plugin");
    // SAFETY: only the symbol's address is taken.
    let found = unsafe { library.get::<*const table::Header>(symbol.as_bytes()) };
    let header = found
        .ok()
        .map(|found| *found)
        .filter(|header| !header.is_null());
    let header = header.ok_or_else(|| {
        format!("it does not define {symbol}; a plugin's file must be named after it")
    })?;
    // SAFETY: a library that defines this symbol promises at least a magic number there, and each further read
    // is vouched for by the one before it.
    unsafe {
        if header.cast::<u64>().read_unaligned() != MAGIC {
            return Err("its table does not begin with MCA_MAGIC".to_owned());
        }
        let theirs = (*header).version;
        if theirs != version {
            let remedy = match theirs < version {
                true => "rebuild the plugin",
                false => "update this program",
            };
            return Err(format!(
                "it is built for plugin ABI version {theirs}, and this program has {version}; {remedy}"
            ));
        }
        let size = (*header).size;
        let front = table::read_prefix(header, size);
        let (of, own) = (table::string(front.framework), table::string(front.name));
        if of != framework || own != name {
            return Err(format!(
                "its table is of {of:?} component {own:?}, which is not what its file is named"
            ));
        }
        Ok(table::read_prefix(header.cast::<T>(), size))
    }
}
