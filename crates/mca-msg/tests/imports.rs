//! No modules of this crate import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

type Module = Vec<String>;

fn read(folder: &Path, parent: &Module, texts: &mut BTreeMap<Module, String>) {
    for path in folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [&parent[..], &[name.to_owned()]].concat();
        if path.is_dir() {
            read(&path, &module, texts);
        } else if !["lib", "tests"].contains(&name) {
            texts.insert(module, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// The module in which a path such as `super::peer::Lane` ends. The root is empty.
fn resolve(path: &str, from: &Module, modules: &BTreeMap<Module, String>) -> Option<Module> {
    let (start, rest) = path.split_once("::")?;
    let mut module = match start {
        "crate" => Vec::new(),
        "super" => from[..from.len() - 1].to_vec(),
        "self" => from.clone(),
        _ if modules.contains_key(&[&from[..], &[start.to_owned()]].concat()) => {
            return resolve(&format!("self::{path}"), from, modules);
        }
        _ => return None,
    };
    module.extend(rest.split("::").map(str::to_owned));
    while !module.is_empty() && !modules.contains_key(&module) {
        module.pop();
    }
    Some(module)
}

#[test]
fn modules_import_in_one_direction() {
    let mut texts = BTreeMap::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &Vec::new(),
        &mut texts,
    );
    let imports = |(module, text): (&Module, &String)| {
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        let paths =
            code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
        let found = paths.filter_map(|path| resolve(path, module, &texts));
        (
            module.clone(),
            found.filter(|it| it != module).collect::<BTreeSet<_>>(),
        )
    };
    let mut left: BTreeMap<_, _> = texts.iter().map(imports).collect();
    assert!(left[&vec!["engine".to_owned()]].contains(&vec!["state".to_owned()]));
    // The root exports everything, so whatever imports it is in a circle.
    let mut settled = BTreeSet::new();
    while let Some((module, _)) = {
        left.extract_if(.., |_, imports| imports.is_subset(&settled))
            .next()
    } {
        settled.insert(module);
    }
    assert!(left.is_empty(), "in or behind a circle: {:?}", left.keys());
}
