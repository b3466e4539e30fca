//! Open MPI's file syntax: `name = value` and `--mca name value`.

use crate::error::{Problem, first_word};
use crate::reading::{Raw, Reading};
use crate::source::Source;

pub(super) fn parse(text: &str, file: &Source, reading: &mut Reading) {
    if let Some(problem) = of_ucx(text, file) {
        return reading.errors.push(problem);
    }
    let mut open_comment = None;
    for (line, number) in text.lines().zip(1..) {
        let source = file.at_line(number);
        let mut rest = line;
        loop {
            if open_comment.is_some() {
                let Some((_, after)) = rest.split_once("*/") else {
                    break;
                };
                (open_comment, rest) = (None, after);
            }
            rest = rest.trim_start();
            if let Some(inside) = rest.strip_prefix("/*") {
                (open_comment, rest) = (Some(number), inside);
            } else if rest.is_empty() || rest.starts_with('#') || rest.starts_with("//") {
                break;
            } else {
                match statement(rest, &source, reading) {
                    Ok(after) => rest = after,
                    Err(cause) => {
                        let message =
                            format!("in the line that begins {}, {cause}", first_word(line));
                        break reading.errors.push(Problem::at(&source, message));
                    }
                }
            }
        }
    }
    if let Some(number) = open_comment {
        reading.errors.push(Problem::at(
            &file.at_line(number),
            "this /* comment is never closed with */",
        ));
    }
}

/// What is wrong with a file that is UCX's own, which has sections for each kind of CPU.
fn of_ucx(text: &str, file: &Source) -> Option<Problem> {
    let mut lines = text.lines().map(str::trim_start);
    let at = lines.clone().position(|line| line.starts_with('['))?;
    let message = "this is a ucx.conf, which UCX reads by itself from /etc/ucx, $HOME, $UCX_CONFIG_DIR and the \
                   working directory; do not name it as a parameter file";
    let is_ucxs = lines.any(|line| line.starts_with("UCX_"));
    is_ucxs.then(|| Problem::at(&file.at_line(at + 1), message))
}

/// Reads one statement from the start of `text`, and returns what follows it.
fn statement<'a>(text: &'a str, source: &Source, reading: &mut Reading) -> Result<&'a str, String> {
    let (first, rest) = word(text)?;
    let (name, value, rest) = match &*first.to_ascii_lowercase() {
        "--mca" | "-mca" => {
            let (name, rest) = word(rest)?;
            if !is_name(name) || ends_statement(rest) || word(rest)?.0.eq_ignore_ascii_case("--mca")
            {
                return Err("expected `--mca NAME VALUE`".to_owned());
            }
            let (value, rest) = word(rest)?;
            (name, value, rest)
        }
        "-x" => {
            let (variable, rest) = word(rest)?;
            let message = format!(
                "-x {} is for mpirun, and has no effect here",
                first_word(variable)
            );
            reading.for_mpirun.push(Problem::at(source, message));
            return Ok(rest);
        }
        _ if text.starts_with('[') => {
            return Err("found a section, which only TOML has here; if the file is TOML, give it a name that ends in .toml".to_owned());
        }
        _ => match text
            .split_once('=')
            .map(|(name, value)| (name.trim(), value))
        {
            Some((name, value)) if is_name(name) => {
                let (value, rest) = assigned(value)?;
                (name, value, rest)
            }
            _ => {
                return Err("expected `NAME = VALUE`, `--mca NAME VALUE` or a # comment".to_owned());
            }
        },
    };
    if value.starts_with(['“', '”', '„', '‘', '’']) {
        return Err(format!(
            "the value of {name} is in curly quotes; use straight ones"
        ));
    }
    reading.settings.push(Raw::new(name, value, source.clone()));
    Ok(rest)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Whether nothing but a comment is left. `//` and `/*` need a blank after them, or they could begin a path.
fn ends_statement(text: &str) -> bool {
    let text = text.trim_start();
    text.is_empty()
        || ["#", "// ", "/* "]
            .iter()
            .any(|opener| text.starts_with(opener))
}

/// The value after `=`, and the comment that may follow it.
fn assigned(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim_start();
    if text.starts_with(['"', '\'']) {
        let (value, rest) = word(text)?;
        return match ends_statement(rest) {
            true => Ok((value, rest)),
            false => Err(
                "text follows the closing quote; quote the whole value or none of it".to_owned(),
            ),
        };
    }
    let word_starts = text.char_indices().filter(|&(at, c)| {
        !c.is_whitespace() && (at == 0 || text[..at].ends_with(char::is_whitespace))
    });
    let end = word_starts
        .map(|(at, _)| at)
        .find(|&at| ends_statement(&text[at..]))
        .unwrap_or(text.len());
    Ok((text[..end].trim_end(), &text[end..]))
}

/// The next word without its quotes, and what follows it.
fn word(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim_start();
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..]
            .split_once(quote)
            .ok_or_else(|| "a quote is never closed".to_owned()),
        _ => Ok(text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))),
    }
}
