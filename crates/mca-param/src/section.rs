//! A section of a runtime's own configuration, given as a figment provider.

use figment::value::{Num, Value};
use figment::{Figment, Provider};

use crate::error::{Problem, quoted};
use crate::reading::{Raw, Reading};
use crate::source::{Layer, Source};

/// Adds what `provider` holds. Table and key names are joined by `_`, as in a TOML file.
pub(crate) fn read(provider: impl Provider, source: &Source, reading: &mut Reading) {
    if !(Layer::Runtime..=Layer::Environment).contains(&source.layer()) {
        return reading.errors.push(Problem::new(format!(
            "a configuration cannot rank as {:?}; give it a layer from Runtime to Environment",
            source.layer()
        )));
    }
    let figment = Figment::from(provider);
    match figment.find_value("") {
        Ok(all) => flatten("", &all, &figment, source, reading),
        Err(error) => {
            // A parser shows the faulty line behind a `|`, and it may hold a secret.
            let error = error.to_string();
            let is_excerpt = |line: &&str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit())
                    .starts_with('|')
            };
            let cause: Vec<_> = error
                .lines()
                .filter(|line| !is_excerpt(line))
                .map(str::trim)
                .collect();
            let message = format!("the configuration cannot be read: {}", cause.join("; "));
            reading.errors.push(Problem::new(message));
        }
    }
}

fn flatten(name: &str, value: &Value, figment: &Figment, layer: &Source, reading: &mut Reading) {
    let text = match value {
        Value::Dict(_, table) => {
            for (key, inner) in table {
                let name = format!("{name}_{key}");
                flatten(name.trim_matches('_'), inner, figment, layer, reading);
            }
            return;
        }
        // An `Option` that is `None`.
        Value::Empty(..) => return,
        Value::Array(_, items) => {
            let items: Option<Vec<_>> = items.iter().map(scalar).collect();
            items.map(|items| items.join(","))
        }
        _ => scalar(value),
    };
    let metadata = figment.get_metadata(value.tag());
    let source = match metadata.and_then(|about| about.source.as_ref()?.file_path()) {
        Some(path) => layer.clone().in_file(path),
        None => {
            let origin = metadata.map_or("unnamed", |about| &about.name);
            layer.clone().labelled(&format!("configuration ({origin})"))
        }
    };
    match text {
        Some(text) => reading.settings.push(Raw::new(name, &text, source)),
        None => reading.errors.push(Problem::at(
            &source,
            format!("the array {} may hold only plain values", quoted(name)),
        )),
    }
}

fn scalar(value: &Value) -> Option<String> {
    Some(match value {
        Value::String(_, text) => text.clone(),
        Value::Char(_, letter) => letter.to_string(),
        Value::Bool(_, on) => on.to_string(),
        Value::Num(_, Num::F32(number)) => number.to_string(),
        Value::Num(_, Num::F64(number)) => number.to_string(),
        Value::Num(_, number) => match number.to_u128() {
            Some(unsigned) => unsigned.to_string(),
            None => number.to_i128()?.to_string(),
        },
        Value::Empty(..) | Value::Dict(..) | Value::Array(..) => return None,
    })
}
