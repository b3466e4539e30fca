//! Bare `mca-info`: the components, and this process's choice.

use mca_core::machine::Fabric;
use mca_core::select::Peers;
use mca_runtime::Context;
use serde_json::{Value, json};

use crate::cli::{Common, ProcessArgs};
use crate::failure::Failure;
use crate::output::{Cell, FAINT, NOTABLE, Output, Table};
use crate::{host, select};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run(common: &Common, out: &mut Output) -> Result<(), Failure> {
    let name = &common.name;
    let context = host::context(common, &ProcessArgs::default())?;
    // A laptop with no network can still run a job of its own.
    let choice = match context.has_only_sockets() {
        true => host::choose(&context, true),
        false => context.choose_for(Peers::AnyHost),
    };
    let choice = match choice {
        Err(error) if error.is_usage() => return Err(error.into()),
        other => other,
    };
    let reach = match choice.as_ref().map(|choice| choice.nic().fabric) {
        Ok(Fabric::Memory | Fabric::Loopback) => ", which reaches this host only",
        _ => "",
    };
    let components = components(&context)?;
    if out.wants_json() {
        let unloaded = context.catalog().unloaded().map(|plugin| {
            json!({
                "framework": plugin.framework,
                "name": plugin.name,
                "origin": plugin.origin.to_string(),
                "reason": plugin.reason,
            })
        });
        out.json(&json!({
            "version": VERSION,
            "components": components,
            "unloaded": unloaded.collect::<Vec<_>>(),
            "choice": match &choice {
                Ok(choice) => json!(choice),
                Err(error) => select::no_choice(error, error.rejected()),
            },
        }));
        return Ok(choice.map(drop)?);
    }

    out.heading(format!("Components of {name} {VERSION}"));
    let mut table = Table::new(&[
        "FRAMEWORK",
        "NAME",
        "PRIORITY",
        "VERSION",
        "ORIGIN",
        "SUMMARY",
    ]);
    for component in &components {
        let keys = [
            "framework",
            "name",
            "priority",
            "version",
            "origin",
            "summary",
        ];
        table.row(keys.map(|key| match &component[key] {
            Value::String(text) => text.into(),
            number => number.to_string().into(),
        }));
    }
    out.table(&table);

    let mut table = Table::default();
    for plugin in context.catalog().unloaded() {
        table.row([
            plugin.origin.to_string().into(),
            Cell::new(NOTABLE, &plugin.reason),
        ]);
    }
    if !table.is_empty() {
        out.heading("Plugin files not loaded");
        out.table(&table);
    }

    let mut table = Table::default();
    for setting in context.params().inactive() {
        table.row([
            Cell::new(NOTABLE, format!("{}={}", setting.name(), setting.text())),
            setting.source().to_string().into(),
        ]);
    }
    if !table.is_empty() {
        out.heading("Settings that are inactive, as their component is not loaded");
        out.table(&table);
    }

    let choice = choice?;
    out.heading(format!(
        "Choice for this process ({}){reach}",
        select::process(context.process())
    ));
    select::summary(&context, &choice, out);
    out.line("");
    out.styled(
        FAINT,
        format!("`{name} select` says why the others lost; `{name} --help` lists the commands."),
    );
    Ok(())
}

/// By framework, then from the highest priority in force.
fn components(context: &Context) -> Result<Vec<Value>, Failure> {
    let mut listings = Vec::new();
    for listing in context.catalog().listings() {
        let parameter = format!(
            "{}_{}_priority",
            listing.framework, listing.description.name
        );
        listings.push((listing, context.params().get::<i32>(&parameter)?));
    }
    listings.sort_by_key(|&(listing, priority)| (listing.framework, std::cmp::Reverse(priority)));
    let components = listings.into_iter().map(|(listing, priority)| {
        json!({
            "framework": listing.framework,
            "name": listing.description.name,
            "priority": priority,
            "version": listing.description.version,
            "origin": listing.origin.to_string(),
            "summary": listing.description.summary,
        })
    });
    Ok(components.collect())
}
