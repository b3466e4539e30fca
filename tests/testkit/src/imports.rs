//! Finds the modules of a crate that import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A path from the crate's root, which is itself empty.
type Item = Vec<String>;

/// Fails if modules of the crate in `folder` import each other in a circle, each alone or taken with
/// those beneath it. `known` is an import that must be found, such as `["engine", "state"]`.
#[track_caller]
pub fn assert_no_import_circle(folder: impl AsRef<Path>, known: [&str; 2]) {
    let mut texts = BTreeMap::new();
    read(&folder.as_ref().join("src"), &[], &mut texts);
    let named = |(module, text): (&Item, &String)| {
        let paths = paths(text).into_iter();
        let items = paths.filter_map(|path| absolute(&path, module, &texts));
        (module.clone(), Vec::from_iter(items))
    };
    let named: BTreeMap<_, _> = texts.iter().map(named).collect();
    for depth in [usize::MAX, 1] {
        let name = |module: &[String]| module[..depth.min(module.len())].join("::");
        let mut left: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (module, items) in &named {
            let homes = items.iter().map(|item| name(home(item, &named)));
            let others = homes.filter(|other| *other != name(module));
            left.entry(name(module)).or_default().extend(others);
        }
        assert!(left[known[0]].contains(known[1]), "{known:?} was not found");
        let mut settled = BTreeSet::new();
        while let Some((module, _)) = {
            left.extract_if(.., |_, imports| imports.is_subset(&settled))
                .next()
        } {
            settled.insert(module);
        }
        assert!(left.is_empty(), "in or behind a circle: {:?}", left.keys());
    }
}

/// The code of each module, without comments and tests.
fn read(folder: &Path, parent: &[String], texts: &mut BTreeMap<Item, String>) {
    for entry in folder.read_dir().expect("the crate has sources") {
        let path = entry.expect("they can be listed").path();
        let name = path.file_stem().unwrap_or_default().display().to_string();
        let module = match &*name {
            "main" | "tests" => continue,
            "lib" => Vec::new(),
            _ => [parent, &[name]].concat(),
        };
        if path.is_dir() {
            read(&path, &module, texts);
        } else {
            let text = std::fs::read_to_string(path).expect("they can be read");
            let lines = text.lines().take_while(|&line| line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            texts.insert(module, Vec::from_iter(code).join("\n"));
        }
    }
}

/// Every path in some code, with `a::{b, c}` as `a::b` and `a::c`. One that begins with `$crate` keeps
/// its dollar, and so leads nowhere: it is the macro's caller that imports it.
fn paths(code: &str) -> Vec<String> {
    let (mut all, mut stems) = (Vec::new(), Vec::<String>::new());
    let is_gap = |c: char| !c.is_alphanumeric() && !"_:$".contains(c);
    for piece in code.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        let path = stems.last().cloned().unwrap_or_default() + word;
        if word.ends_with("::") && piece.ends_with('{') {
            stems.push(path);
            continue;
        }
        all.extend((!word.is_empty()).then_some(path));
        if piece.ends_with('}') {
            stems.pop();
        }
    }
    all
}

/// What a path such as `super::peer::Lane` names, if that is in this crate.
fn absolute(path: &str, from: &Item, modules: &BTreeMap<Item, String>) -> Option<Item> {
    let (start, _) = path.split_once("::")?;
    let is_child = modules.contains_key(&[&from[..], &[start.to_owned()]].concat());
    let mut item = from.clone();
    for part in path.split("::") {
        match part {
            "crate" => item.clear(),
            "super" => _ = item.pop(),
            "self" => {}
            _ => item.push(part.to_owned()),
        }
    }
    (is_child || ["crate", "super", "self"].contains(&start)).then_some(item)
}

/// The module that defines an item, past any that only export it again.
fn home<'a>(item: &'a Item, named: &'a BTreeMap<Item, Vec<Item>>) -> &'a [String] {
    let depth = (0..=item.len()).rfind(|&depth| named.contains_key(&item[..depth]));
    let (module, rest) = item.split_at(depth.unwrap_or(0));
    let is_source = |it: &&Item| {
        it.last() == rest.first()
            && it.starts_with(module)
            && it.len() > module.len() + 1
            && named.contains_key(&it[..=module.len()])
    };
    match named[module].iter().find(is_source) {
        Some(source) => home(source, named),
        None => module,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(second: &str) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("src")).unwrap();
        for (name, text) in [
            (
                "lib",
                "mod a;\nmod b;\npub use a::{First, Other};\npub use b::Second;",
            ),
            ("a", "use crate::{Second};"),
            ("b", second),
        ] {
            std::fs::write(folder.path().join(format!("src/{name}.rs")), text).unwrap();
        }
        assert_no_import_circle(&folder, ["a", "b"]);
    }

    #[test]
    #[should_panic(expected = "in or behind a circle")]
    fn a_circle_is_found_through_the_roots_exports() {
        judge("fn f() { crate::Other::new() }");
    }

    #[test]
    fn a_macros_paths_and_comments_are_no_imports() {
        judge("/// See crate::First.\nmacro_rules! m { () => { $crate::a::First } }");
    }
}
