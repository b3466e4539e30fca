//! Views of the parameters: `--param`, `--all`, `--changed`, `--template` and `--reference`.

mod documents;
mod ompi_info;
mod rows;

use clap::{ArgGroup, Args};
use mca_core::param::Setting;
use serde_json::{Value, json};

use crate::cli::Common;
use crate::failure::Failure;
use crate::output::Output;
use rows::{Row, View};

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Parameters")]
#[command(group(ArgGroup::new("view").multiple(true).args(["param", "all", "changed", "template", "reference"])))]
pub(crate) struct ParamArgs {
    /// List a component's parameters as ompi_info does; either name may be `all`, and COMPONENT `base`
    #[arg(long, visible_alias = "params", num_args = 2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,
    /// List every component and parameter
    #[arg(short, long)]
    all: bool,
    /// List only the parameters that are set, and what each overrode
    #[arg(long)]
    changed: bool,
    /// Show levels 1 to N: 1-3 user, 4-6 tuner, 7-9 developer [default: 1 with --param alone, else 9]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9), requires = "view")]
    level: Option<u8>,
    /// Use ompi_info's colon-separated lines
    #[arg(long, alias = "parseable", conflicts_with = "json")]
    parsable: bool,
    /// Print a params.toml with every default commented out
    #[arg(long, conflicts_with_all = ["changed", "parsable", "reference", "json"])]
    template: bool,
    /// Print the parameter reference as Markdown
    #[arg(long, conflicts_with_all = ["changed", "parsable", "json"])]
    reference: bool,
    /// List each file and folder that is looked in, as read or absent
    #[arg(long, conflicts_with_all = ["view", "parsable"])]
    pub(crate) path: bool,
}

impl ParamArgs {
    /// Whether any view of the parameters is asked for.
    pub(crate) fn is_given(&self) -> bool {
        !self.param.is_empty() || self.parsable || self.path || self.shows_every_level()
    }

    fn shows_every_level(&self) -> bool {
        self.all || self.changed || self.template || self.reference
    }
}

pub(crate) fn show(args: &ParamArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let (catalog, params) = common.builder().parameters().map_err(Failure::usage)?;
    let mut view = View::of(&catalog, &params);
    if !args.all && !args.param.is_empty() {
        view.keep_components(&args.param)?;
    }
    if args.changed {
        view.rows
            .retain(|row| row.synonym.is_none() && row.entry.is_set());
        view.components.clear();
        view.unloaded.clear();
    } else if args.param.is_empty() && !args.shows_every_level() {
        // Like ompi_info, `--parsable` alone lists the components.
        view.rows.clear();
    }
    let level = args
        .level
        .unwrap_or(if args.shows_every_level() { 9 } else { 1 });
    let hidden = view
        .rows
        .extract_if(.., |row| row.entry.param().info_level() > level)
        .count();

    if args.template {
        documents::template(&view, out);
    } else if args.reference {
        documents::reference(&view, out);
    } else if out.wants_json() {
        out.json(&to_json(&view));
    } else if args.parsable {
        ompi_info::parsable(&view, out);
    } else {
        ompi_info::pretty(&view, out);
        if hidden > 0 && args.level.is_none() {
            out.line(ompi_info::indented(&format!(
                "({hidden} more with --level 9)"
            )));
        } else if args.changed && view.rows.is_empty() && view.inactive.is_empty() {
            out.line("Every parameter is at its default.");
        }
    }
    Ok(())
}

fn to_json(view: &View<'_>) -> Value {
    let setting = |setting: &Setting| {
        let source = setting.source();
        let file = source.path().map(|path| path.display().to_string());
        json!({"name": setting.name(), "value": setting.text(), "source": view.data_source(source), "variable": source.variable(), "file": file, "line": source.line()})
    };
    let parameter = |row: &Row<'_>| {
        let (entry, param) = (row.entry, row.entry.param());
        json!({
            "name": row.name(),
            "framework": row.group.framework,
            "component": row.group.component,
            "value": row.value(),
            "default": param.default_text(),
            "source": view.data_source(entry.source()),
            "variable": entry.source().variable(),
            "file": entry.source().path().map(|path| path.display().to_string()),
            "line": entry.source().line(),
            "overrode": row.overridden().map(setting).collect::<Vec<_>>(),
            "adds_to": entry.in_force().skip(1).map(setting).collect::<Vec<_>>(),
            "type": row.type_name(),
            "allowed": row.allowed(),
            "level": param.info_level(),
            "help": param.help(),
            "job_wide": param.is_job_wide(),
            "secret": param.is_secret(),
            "deprecated": row.is_deprecated(),
            "synonym_of": row.synonym.map(|_| entry.name()),
            "synonyms": row.synonyms(),
        })
    };
    let components = view.components.iter().map(|listing| {
        let description = &listing.description;
        json!({
            "framework": listing.framework,
            "name": description.name,
            "aliases": description.aliases,
            "version": description.version,
            "summary": description.summary,
            "origin": listing.origin.to_string(),
        })
    });
    let unloaded = view.unloaded.iter().map(|plugin| {
        json!({"framework": plugin.framework, "name": plugin.name, "origin": plugin.origin.to_string(), "reason": plugin.reason})
    });
    json!({
        "components": components.collect::<Vec<_>>(),
        "unloaded": unloaded.collect::<Vec<_>>(),
        "parameters": view.rows.iter().map(parameter).collect::<Vec<_>>(),
        "inactive": view.inactive.iter().map(|(_, inactive)| setting(inactive)).collect::<Vec<_>>(),
    })
}
