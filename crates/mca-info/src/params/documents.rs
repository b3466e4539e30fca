//! Documents made from the declarations alone. They show defaults, whatever is set now.

use mca_core::param::{Entry, Kind};

use super::rows::{BASE, Group, Row, View};
use crate::output::Output;

pub(super) fn template(view: &View<'_>, out: &mut Output) {
    out.line("# Every parameter, at its default. Remove the `#` before a setting to change it, and save this as");
    out.line("# /etc/mca/params.toml or ~/.config/mca/params.toml, or name it with --tune.");
    out.line("mca_format = 1");
    for (group, rows) in sections(view) {
        out.line("");
        out.line(format!("## {}", title(group)));
        // A file cannot name more files.
        for entry in rows
            .iter()
            .map(|row| row.entry)
            .filter(|entry| entry.name() != "mca_param_files")
        {
            out.line("");
            out.line(format!("# {}", sentence(entry)));
            out.line(format!("# Takes {}.", entry.param().kind()));
            let default = default(entry);
            let value = match entry.param().kind() {
                Kind::Bool | Kind::Int { .. } | Kind::Verbosity => default.to_owned(),
                // JSON's string escapes are a subset of TOML's.
                _ => serde_json::Value::from(default).to_string(),
            };
            out.line(format!("#{} = {value}", entry.name()));
        }
    }
}

pub(super) fn reference(view: &View<'_>, out: &mut Output) {
    out.line("# Parameter reference");
    out.line("");
    out.line("[Parameters](parameters.md) says how to set these. Levels 1 to 3 are for users, 4 to 6 for tuners and 7 to 9 for");
    out.line("developers. A loadable plugin adds its own, which `mca-info --all` lists.");
    out.line("");
    out.line("This page is generated: `cargo run -q -p mca-info -- --reference > docs/parameter-reference.md`.");
    for (group, rows) in sections(view) {
        out.line("");
        out.line(format!("## {}", title(group)));
        let described = view.components.iter().find(|listing| {
            listing.framework == group.framework && listing.description.name == group.component
        });
        if let Some(listing) = described {
            out.line("");
            out.line(format!(
                "{}.",
                cell(listing.description.summary.trim_end_matches('.'))
            ));
        }
        out.line("");
        out.line("| Parameter | Default | Takes | Level | Meaning |");
        out.line("|---|---|---|---|---|");
        for Row { entry, .. } in rows {
            let param = entry.param();
            let mut meaning = cell(&sentence(entry));
            for (deprecated, lead) in [(false, "Also"), (true, "Deprecated")] {
                let names = param
                    .synonyms()
                    .iter()
                    .filter(|synonym| synonym.is_deprecated() == deprecated);
                let names: Vec<String> = names
                    .map(|synonym| format!("`{}`", synonym.name()))
                    .collect();
                if !names.is_empty() {
                    meaning += &format!(" {lead}: {}.", names.join(", "));
                }
            }
            let default = match default(entry) {
                "" => "empty".to_owned(),
                text => format!("`{}`", text.replace('|', "\\|")),
            };
            out.line(format!(
                "| `{}` | {default} | {} | {} | {meaning} |",
                entry.name(),
                takes(param.kind()),
                param.info_level()
            ));
        }
    }
}

/// The parameters under their real names, by component.
fn sections<'a>(view: &'a View<'a>) -> Vec<(Group<'a>, Vec<&'a Row<'a>>)> {
    let rows: Vec<&Row<'_>> = view
        .rows
        .iter()
        .filter(|row| row.synonym.is_none())
        .collect();
    rows.chunk_by(|a, b| a.group == b.group)
        .map(|rows| (rows[0].group, rows.to_vec()))
        .collect()
}

fn title(group: Group<'_>) -> String {
    match group.component {
        BASE => group.framework.to_owned(),
        component => format!("{} {component}", group.framework),
    }
}

fn default(entry: &Entry) -> &str {
    entry
        .settings()
        .next_back()
        .map_or("", |setting| setting.text())
}

fn sentence(entry: &Entry) -> String {
    let scope = if entry.param().is_job_wide() {
        " Must be the same across a job."
    } else {
        ""
    };
    format!("{}.{scope}", entry.param().help().trim_end_matches('.'))
}

/// Short names for the kinds that docs/parameters.md explains.
fn takes(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "bool".to_owned(),
        Kind::TriState => "bool or auto".to_owned(),
        Kind::Int { min, max } if *min <= i32::MIN.into() && *max >= i32::MAX.into() => {
            "integer".to_owned()
        }
        Kind::Duration => "duration".to_owned(),
        Kind::Bandwidth => "bandwidth".to_owned(),
        Kind::List => "list".to_owned(),
        Kind::Text => "text".to_owned(),
        Kind::Verbosity => "verbosity".to_owned(),
        _ => cell(&kind.to_string()),
    }
}

/// Text that stays text in a Markdown table. Inside backticks only `|` has a meaning.
fn cell(text: &str) -> String {
    let parts = text.split('`').enumerate().map(|(at, part)| match at % 2 {
        0 => part.replace('*', "\\*").replace('<', "\\<"),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join("`").replace('|', "\\|")
}
