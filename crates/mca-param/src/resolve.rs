//! Checks what the sources say against the registry, and ranks it.

use std::collections::BTreeMap;

use crate::error::quoted;
use crate::params::Checked;
use crate::registry::{COMPONENT_PATH, STRICT, Spellings, Target, normalize};
use crate::value::Value;
use crate::{
    Entry, Error, Kind, Layer, Params, Problem, Registry, Setting, Source, quantity, unknown,
};

/// A setting as it was written.
#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknown {
    Report,
    Ignore,
}

pub(crate) fn resolve(
    settings: Vec<Raw>,
    registry: &Registry,
    unknown: Unknown,
) -> Result<Params, Error> {
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    let mut inactive = Vec::new();
    let spellings = registry.spellings(&mut errors);
    let mut stacks: BTreeMap<&str, Vec<Checked>> = BTreeMap::new();

    for (name, declared) in &registry.declared {
        let text = declared.param.default_text().to_owned();
        let default = Raw {
            name: name.clone(),
            text,
            source: Source::new(Layer::Default, 0),
        };
        match check(
            &default,
            Target {
                name,
                param: &declared.param,
                synonym: None,
            },
        ) {
            Ok(checked) => stacks.entry(name).or_default().push(checked),
            Err(problem) => errors.push(problem),
        }
    }
    for raw in &settings {
        let name = normalize(&raw.name);
        let Some(&target) = spellings.get(name.as_str()) else {
            if unknown == Unknown::Ignore {
            } else if unknown::is_inactive(&name, registry) {
                inactive.push(Setting::new(name, raw.text.clone(), raw.source.clone()));
            } else {
                warnings.push(unknown_name(raw, &name, &spellings));
            }
            continue;
        };
        if target
            .synonym
            .is_some_and(|synonym| synonym.is_deprecated())
        {
            warnings.push(Problem::at(
                &raw.source,
                format!("{name} is deprecated; use {}", target.name),
            ));
        }
        match check(raw, target) {
            Ok(checked) => stacks.entry(target.name).or_default().push(checked),
            Err(problem) => errors.push(problem),
        }
    }

    let mut entries = Vec::new();
    for (name, mut stack) in stacks {
        // Variables have no order, so among them the real name wins; elsewhere the last setting does.
        stack.sort_by_key(|Checked { setting, .. }| {
            (
                setting.source().rank(),
                setting.source().layer() == Layer::Environment && setting.name() == name,
            )
        });
        stack.reverse();
        warnings.extend(
            stack[1..]
                .iter()
                .filter_map(|loser| surprise(name, &stack[0], loser)),
        );
        entries.push(Entry::new(name, registry.declared[name].clone(), stack));
    }

    let strict = entries
        .iter()
        .any(|entry| entry.name() == STRICT && entry.text() == "true");
    if unknown == Unknown::Report && (strict || !errors.is_empty()) {
        // Beside an error, a mistyped name may be its cause, and would otherwise cost a second run to find.
        let label = if strict {
            "an error under mca_strict"
        } else {
            "only a warning"
        };
        errors.extend(warnings.drain(..).map(|warning| match warning.source() {
            Some(source) => Problem::at(source, format!("{} ({label})", warning.message())),
            None => warning,
        }));
    }
    if errors.is_empty() {
        Ok(Params::new(entries, warnings, inactive))
    } else {
        Err(Error::new(errors))
    }
}

fn check(raw: &Raw, target: Target<'_>) -> Result<Checked, Problem> {
    let spelling = target.synonym.map_or(target.name, |synonym| synonym.name());
    let refuse = |expected: String| {
        let alias = if spelling == target.name {
            String::new()
        } else {
            format!(" (a synonym of {})", target.name)
        };
        Problem::at(
            &raw.source,
            format!(
                "{spelling}{alias} cannot be {}: expected {expected}",
                quoted(&raw.text)
            ),
        )
    };
    let mut text = raw.text.trim().to_owned();
    if let Some(values) = target
        .synonym
        .map(|synonym| synonym.values())
        .filter(|values| !values.is_empty())
    {
        let Some((_, ours)) = values
            .iter()
            .find(|(theirs, _)| theirs.eq_ignore_ascii_case(&text))
        else {
            return Err(refuse(
                Kind::OneOf(values.iter().map(|(theirs, _)| theirs.clone()).collect()).to_string(),
            ));
        };
        text.clone_from(ours);
    }
    if target.name == COMPONENT_PATH {
        text = text.replace(':', ",");
    }
    let kind = target.param.kind();
    let value = kind.parse(&text).ok_or_else(|| {
        let octal = matches!(kind, Kind::Int { .. } | Kind::Size { .. } | Kind::Verbosity)
            && quantity::looks_octal(&text);
        refuse(format!(
            "{kind}{}",
            if octal {
                ", with no leading zero, which Open MPI reads as octal"
            } else {
                ""
            }
        ))
    })?;
    Ok(Checked {
        setting: Setting::new(spelling.to_owned(), value.to_string(), raw.source.clone()),
        value,
    })
}

fn unknown_name(raw: &Raw, name: &str, spellings: &Spellings<'_>) -> Problem {
    let remedy = match unknown::nearest(name, spellings) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => "`mca-info --all` lists those that exist".to_owned(),
    };
    Problem::at(
        &raw.source,
        format!("unknown parameter {}; {remedy}", quoted(&raw.name)),
    )
}

/// A warning, if whoever made the losing setting has reason to think that it holds.
fn surprise(name: &str, winner: &Checked, loser: &Checked) -> Option<Problem> {
    let (won, lost) = (&winner.setting, &loser.setting);
    let excludes = |value: &Value| matches!(value, Value::List(items) if items.first().is_some_and(|item| item.starts_with('^')));
    let why = if winner.value == loser.value {
        return None;
    } else if !won.source().outranks(lost.source()) {
        // A program or wrapper script that sets a name again means to replace it.
        if won.name() == lost.name()
            && matches!(won.source().layer(), Layer::Runtime | Layer::CommandLine)
        {
            return None;
        }
        format!(
            "{} is set to {} in the same place, {}; keep one",
            won.name(),
            quoted(won.text()),
            won.source()
        )
    } else if won.source().layer() == Layer::Override && lost.source().layer() > Layer::System {
        // A site's `^a` narrows a user's `b,c` rather than replacing it.
        if excludes(&winner.value) && !excludes(&loser.value) {
            return None;
        }
        format!(
            "the site fixes {name} at {} in {}",
            quoted(won.text()),
            won.source()
        )
    } else {
        return None;
    };
    Some(Problem::at(
        lost.source(),
        format!(
            "{} = {} is ignored: {why}",
            lost.name(),
            quoted(lost.text())
        ),
    ))
}
