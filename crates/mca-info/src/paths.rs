//! `--path`: each file and folder that is looked in.

use std::path::{Path, PathBuf};

use mca_core::Origin;
use mca_core::param::{Layer, Place, PlaceState};
use serde::Serialize;

use crate::cli::Common;
use crate::failure::Failure;
use crate::output::{Cell, FAINT, GOOD, NOTABLE, Output, Table};

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    path: String,
    state: String,
    detail: Option<String>,
}

impl Row {
    fn new(kind: &'static str, path: &Path, state: &PlaceState) -> Self {
        Self {
            kind,
            path: path.display().to_string(),
            state: state.to_string(),
            detail: match state {
                PlaceState::Unreadable(why) => Some(why.clone()),
                _ => None,
            },
        }
    }

    fn ignored(kind: &'static str, path: impl ToString, why: &str) -> Self {
        Self {
            kind,
            path: path.to_string(),
            state: "ignored".to_owned(),
            detail: Some(why.to_owned()),
        }
    }
}

pub(crate) fn show(common: &Common, out: &mut Output) -> Result<(), Failure> {
    let places = common.builder().places();
    let mut rows = Vec::new();
    for place in &places {
        let kind = kind(place);
        rows.push(Row::new(kind, &place.path, &place.state));
        let why = "no parameter file has this name";
        let strays = strays(place, &places).into_iter();
        rows.extend(strays.map(|file| Row::ignored(kind, file.display(), why)));
    }
    // The files are listed even if one is wrong, since that is when they are wanted most.
    let resolved = common.builder().parameters().map_err(Failure::usage);
    if let Ok((catalog, params)) = &resolved {
        for folder in params.get::<Vec<PathBuf>>("mca_component_path")? {
            rows.push(Row::new(
                "plugins",
                &folder,
                &PlaceState::after(&folder.read_dir()),
            ));
        }
        for listing in catalog.listings() {
            if let Origin::File(file) = &listing.origin {
                rows.push(Row::new("plugin", file, &PlaceState::Read));
            }
        }
        let unloaded = catalog.unloaded();
        rows.extend(unloaded.map(|file| Row::ignored("plugin", &file.origin, &file.reason)));
    }
    if !out.wants_json() {
        out.heading("Files and folders; of parameter files, the later wins");
        out.table(&table(rows));
    } else if resolved.is_ok() {
        out.json(&serde_json::json!({ "paths": rows }));
    }
    resolved.map(drop)
}

fn kind(place: &Place) -> &'static str {
    match place.layer {
        Layer::System => "system",
        Layer::User => "user",
        Layer::Override => "override",
        _ => "named",
    }
}

/// What looks like a parameter file in a folder of them, and is not read.
fn strays(folder: &Place, all: &[Place]) -> Vec<PathBuf> {
    let entries = folder.path.read_dir().ok().filter(|_| folder.is_folder);
    let files = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_stray = |file: &PathBuf| {
        let name = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        ["param", "override"].iter().any(|word| name.contains(word))
            && all.iter().all(|place| place.path != *file)
    };
    let mut strays: Vec<_> = files.filter(is_stray).collect();
    strays.sort();
    strays
}

fn table(rows: Vec<Row>) -> Table {
    let mut table = Table::new(&["KIND", "STATE", "PATH"]);
    for Row {
        kind,
        path,
        state,
        detail,
    } in rows
    {
        let style = match &*state {
            "read" => GOOD,
            "absent" => FAINT,
            _ => NOTABLE,
        };
        let detail = detail.map(|why| format!(" ({why})")).unwrap_or_default();
        table.row([
            kind.into(),
            Cell::new(style, state),
            (path + &detail).into(),
        ]);
    }
    table
}
