//! TOML files. Table and key names are joined by `_`, so nested and flat names are the same.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Problem, first_word, quoted};
use crate::reading::{Raw, Reading};
use crate::source::Source;

struct Document<'a> {
    text: &'a str,
    file: &'a Source,
    line_ends: Vec<usize>,
}

pub(super) fn parse(text: &str, file: &Source, reading: &mut Reading) {
    let document = Document {
        text,
        file,
        line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
    };
    match DeTable::parse(text) {
        Ok(table) => document.flatten("", table.get_ref(), reading),
        Err(error) => {
            let source = error
                .span()
                .map_or(file.clone(), |span| document.source(span.start));
            let line = source
                .line()
                .and_then(|number| text.lines().nth(number - 1))
                .unwrap_or_default();
            let message = format!(
                "this is not valid TOML: {}, in the line that begins {}",
                error.message().trim_end(),
                first_word(line)
            );
            let remedy = remedy(error.message(), line);
            reading.errors.push(Problem::at(&source, message + remedy));
        }
    }
    // Tables come sorted by key, but the last setting in the file is to win.
    reading.settings.sort_by_key(|raw| raw.source.line());
}

/// Explains the mistakes that the TOML parser's own words do not.
fn remedy(message: &str, line: &str) -> &'static str {
    if line.contains('\u{a0}') {
        "; replace the no-break space with a plain one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; replace the curly quotes with straight ones"
    } else if ["invalid boolean", "invalid float"]
        .iter()
        .any(|guess| message.contains(guess))
    {
        "; put text in quotes"
    } else if message.contains("cannot extend") || message.contains("duplicate key") {
        "; a name may appear once, and not as both a value and a table, \
         so beside a list such as `a = \"x\"` write flat names, `a_b_c = 1`"
    } else {
        ""
    }
}

impl Document<'_> {
    fn source(&self, offset: usize) -> Source {
        self.file
            .at_line(self.line_ends.partition_point(|&end| end < offset) + 1)
    }

    fn flatten(&self, prefix: &str, table: &DeTable<'_>, reading: &mut Reading) {
        for (key, value) in table {
            let separator = if prefix.is_empty() || key.get_ref().is_empty() {
                ""
            } else {
                "_"
            };
            let name = format!("{prefix}{separator}{}", key.get_ref());
            let text = match value.get_ref() {
                DeValue::Table(inner) => {
                    self.flatten(&name, inner, reading);
                    continue;
                }
                DeValue::Array(items) => items
                    .iter()
                    .map(|item| self.scalar(item))
                    .collect::<Option<Vec<_>>>()
                    .map(|items| items.join(",")),
                _ => self.scalar(value),
            };
            let source = self.source(key.span().start);
            match text {
                Some(text) => reading.settings.push(Raw::new(&name, &text, source)),
                None => reading.errors.push(Problem::at(
                    &source,
                    format!("the array {} may hold only plain values", quoted(&name)),
                )),
            }
        }
    }

    /// The value as text, for the declared type to judge: TOML's own types would turn `1.10` into `1.1`.
    fn scalar(&self, value: &Spanned<DeValue<'_>>) -> Option<String> {
        let written = || self.text[value.span()].to_owned();
        match value.get_ref() {
            DeValue::Array(_) | DeValue::Table(_) => None,
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => Some(
                i128::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| written(), |n| n.to_string()),
            ),
            _ => Some(written()),
        }
    }
}
