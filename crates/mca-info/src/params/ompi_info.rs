//! The two line formats of `ompi_info`, which people's scripts read.

use std::fmt::Display;

use mca_core::Origin;
use mca_core::param::{Kind, Layer, Setting};

use super::rows::{Group, Row, View};
use crate::output::Output;

/// Stands for both the MCA and the API version: they are released together.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const LABEL_WIDTH: usize = 24;

pub(super) fn indented(text: &str) -> String {
    format!("{:LABEL_WIDTH$}  {text}", "")
}

fn labelled(label: &str, text: impl Display) -> String {
    format!("{:>LABEL_WIDTH$}: {text}", format!("MCA {label}"))
}

pub(super) fn pretty(view: &View<'_>, out: &mut Output) {
    for listing in &view.components {
        let (name, version) = (&listing.description.name, &listing.description.version);
        out.line(labelled(
            listing.framework,
            format!("{name} (MCA v{VERSION}, API v{VERSION}, Component v{version})"),
        ));
        if !listing.description.aliases.is_empty() {
            out.line(indented(&format!(
                "Aliases: {}",
                listing.description.aliases.join(", ")
            )));
        }
        if listing.origin != Origin::Linked {
            out.line(indented(&format!("Loaded from {}", listing.origin)));
        }
    }
    for plugin in &view.unloaded {
        out.line(labelled(
            &format!("(-) {}", plugin.framework),
            format!(
                "{} (not loaded: {}: {})",
                plugin.name, plugin.origin, plugin.reason
            ),
        ));
    }
    for rows in view.rows.chunk_by(|a, b| a.group == b.group) {
        let label = format!("{} {}", rows[0].group.framework, rows[0].group.component);
        out.line(labelled(&label, "-".repeat(51)));
        for row in rows {
            pretty_row(view, &label, row, out);
        }
    }
    for (
        Group {
            framework,
            component,
        },
        setting,
    ) in &view.inactive
    {
        let (name, value, source) = (
            setting.name(),
            setting.text(),
            view.data_source(setting.source()),
        );
        let text = format!(
            "inactive parameter \"{name}\" (current value: \"{value}\", data source: {source})"
        );
        out.line(labelled(&format!("(-) {framework} {component}"), text));
        out.line(indented(&format!(
            "No {framework} component {component} is loaded, so this has no effect."
        )));
    }
}

fn pretty_row(view: &View<'_>, label: &str, row: &Row<'_>, out: &mut Output) {
    let (entry, param) = (row.entry, row.entry.param());
    let mut facts = format!(
        "current value: \"{}\", data source: {}, level: {} {}, type: {}",
        row.value(),
        view.data_source(entry.source()),
        param.info_level(),
        param.level_name(),
        row.type_name()
    );
    if row.is_deprecated() {
        facts += ", deprecated";
    }
    if row.synonym.is_some() {
        facts += &format!(", synonym of: {}", entry.name());
    } else if !row.synonyms().is_empty() {
        facts += &format!(", synonyms: {}", row.synonyms().join(", "));
    }
    out.line(labelled(
        label,
        format!("parameter \"{}\" ({facts})", row.name()),
    ));
    if !param.help().is_empty() {
        out.line(indented(param.help()));
    }
    if !matches!(param.kind(), Kind::List | Kind::Text) {
        out.line(indented(&format!("Valid values: {}", row.allowed())));
    }
    if param.is_job_wide() {
        out.line(indented("Must be the same in every process of a job"));
    }
    if let Some(winner) = entry
        .settings()
        .next()
        .filter(|winner| winner.name() != entry.name())
    {
        out.line(indented(&format!("Set as: {}", winner.name())));
    }
    if let Some(variable) = entry.source().variable() {
        out.line(indented(&format!("Variable: {variable}")));
    }
    for lower in entry.in_force().skip(1) {
        out.line(indented(&format!("Adds to: {}", overridden(lower))));
    }
    for loser in row.overridden() {
        out.line(indented(&format!("Overrode: {}", overridden(loser))));
    }
}

fn overridden(setting: &Setting) -> String {
    match setting.source().layer() {
        Layer::Default => format!("the default, \"{}\"", setting.text()),
        _ => format!(
            "{}=\"{}\" from {}",
            setting.name(),
            setting.text(),
            setting.source()
        ),
    }
}

pub(super) fn parsable(view: &View<'_>, out: &mut Output) {
    for listing in &view.components {
        let description = &listing.description;
        for (part, version) in [
            ("mca", VERSION),
            ("api", VERSION),
            ("component", &description.version),
        ] {
            out.line(format!(
                "mca:{}:{}:version:\"{part}:{version}\"",
                listing.framework, description.name
            ));
        }
    }
    for row in &view.rows {
        let (entry, param) = (row.entry, row.entry.param());
        let mut field = fields(row.group, row.name(), out);
        field("value", &value_field(&row.value()));
        field("source", &view.data_source(entry.source()));
        if let Some(variable) = entry.source().variable() {
            field("variable", &variable);
        }
        field("status", &"read-only");
        field("level", &param.info_level());
        if !param.help().is_empty() {
            field("help", &param.help());
        }
        for (number, word) in row.enumerators() {
            field("enumerator:value", &format!("{number}:{word}"));
        }
        field(
            "deprecated",
            &if row.is_deprecated() { "yes" } else { "no" },
        );
        field("type", &row.type_name());
        if row.synonym.is_some() {
            field("synonym_of:name", &entry.name());
        }
        for synonym in row.synonyms() {
            field("synonym:name", &synonym);
        }
        field("disabled", &false);
        for lower in entry.in_force().skip(1) {
            field("adds_to", &overridden(lower));
        }
        for loser in row
            .overridden()
            .filter(|loser| loser.source().layer() != Layer::Default)
        {
            field("overrode", &overridden(loser));
        }
    }
    for (group, setting) in &view.inactive {
        let mut field = fields(*group, setting.name(), out);
        field("value", &value_field(setting.text()));
        field("source", &view.data_source(setting.source()));
        field("status", &"inactive");
        field("level", &9);
        field("deprecated", &"no");
        field("type", &"string");
        field("disabled", &true);
    }
}

/// Writes the lines of one parameter.
fn fields<'a>(
    group: Group<'a>,
    name: &'a str,
    out: &'a mut Output,
) -> impl FnMut(&str, &dyn Display) + 'a {
    move |key, value| {
        out.line(format!(
            "mca:{}:{}:param:{name}:{key}:{value}",
            group.framework, group.component
        ))
    }
}

/// `ompi_info` quotes a value only if it holds the separator, and escapes nothing.
fn value_field(value: &str) -> String {
    if value.contains(':') {
        format!("\"{value}\"")
    } else {
        value.to_owned()
    }
}
