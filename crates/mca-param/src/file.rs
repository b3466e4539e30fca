//! Parameter files: TOML if the name ends in `.toml`, otherwise Open MPI's lines.

mod lines;
mod tables;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Problem, quoted};
use crate::name::normalize;
use crate::reading::{Raw, Reading};
use crate::source::Source;

/// Hundreds of times the largest real file, and small enough to read at every start.
const SIZE_LIMIT: u64 = 1 << 20;
/// The key by which a file may state its format. A file without it is of format 1.
const FORMAT_KEY: &str = "mca_format";
const FORMAT: &str = "1";

/// The settings in one file, and what is wrong with its syntax.
pub(crate) fn read(path: &Path, source: &Source) -> io::Result<Reading> {
    let text = text(path)?;
    let mut reading = Reading::default();
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        tables::parse(&text, source, &mut reading);
    } else {
        lines::parse(&text, source, &mut reading);
    }
    let formats: Vec<Raw> = reading
        .settings
        .extract_if(.., |raw| normalize(&raw.name) == FORMAT_KEY)
        .collect();
    if let Some(other) = formats.iter().find(|raw| raw.text != FORMAT) {
        // Whatever else seemed wrong may be right in that format.
        let message = format!(
            "{FORMAT_KEY} is {}, and this release reads only format {FORMAT}; use a newer release",
            quoted(&other.text)
        );
        return Ok(Reading {
            errors: vec![Problem::at(&other.source, message)],
            ..Reading::default()
        });
    }
    Ok(reading)
}

/// The file's text with `\n` line ends. Bytes that do not decode become U+FFFD: harmless in a comment, and
/// refused in a value.
fn text(path: &Path) -> io::Result<String> {
    // A pipe could block for ever, and would be empty when the sources are resolved a second time.
    if !fs::metadata(path)?.is_file() && path != Path::new("/dev/null") {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(SIZE_LIMIT + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(io::Error::other(
            "it is larger than the limit of 1 MiB for a parameter file",
        ));
    }
    // A byte-order mark overrules UTF-8.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Files joined with `cat` have a mark at each joint.
    Ok(text
        .replace('\u{feff}', "")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
