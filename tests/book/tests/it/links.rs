//! What a page refers to is there.

use std::path::Path;

use crate::page::{self, path, read};

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (pages, mut broken) = (page::all(), Vec::new());
    for (page, link) in (pages.iter()).flat_map(|it| it.links.iter().map(move |link| (it, link))) {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = match file {
            "" => path(&page.name),
            _ => path(&page.name).with_file_name(file),
        };
        let target = target.canonicalize().ok();
        let linked = (pages.iter()).find(|it| path(&it.name).canonicalize().ok() == target);
        // mdBook would point such a link at a page that it has not made.
        let leaves_book = page.name.starts_with("docs/")
            && linked.is_some_and(|it| !it.name.starts_with("docs/"));
        let has_anchor = linked.is_some_and(|it| it.anchors.iter().any(|it| it == anchor));
        let is_sound = target.is_some() && (anchor.is_empty() || has_anchor) && !leaves_book;
        if !is_sound && !link.starts_with("https://") {
            broken.push(format!("{}: {link}", page.name));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_is_in_the_contents() {
    let contents = read("docs/SUMMARY.md");
    for page in page::all() {
        let name = (page.name.strip_prefix("docs/")).filter(|&name| name != "SUMMARY.md");
        let is_listed = |name| contents.contains(&format!("({name})"));
        assert!(name.is_none_or(is_listed), "{}", page.name);
    }
}

fn sources(folder: &Path, all: &mut String) {
    for file in folder.read_dir().unwrap().map(|file| file.unwrap().path()) {
        if file.is_dir() && !["tests", "target"].iter().any(|it| file.ends_with(it)) {
            sources(&file, all);
        } else if file.extension().is_some_and(|it| it == "rs" || it == "py") {
            all.push_str(&std::fs::read_to_string(file).unwrap());
        }
    }
}

#[test]
fn every_message_that_can_be_looked_up_is_in_the_code() {
    let (page, mut code) = (read("docs/errors.md"), String::new());
    sources(&path("crates"), &mut code);
    sources(&path("plugins"), &mut code);
    let (messages, _) = page.split_once("## Rust variants").unwrap();
    let cells = (messages.lines()).filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let quoted = cells.flat_map(|(cell, _)| cell.split('`').step_by(2));
    let (found, gone): (Vec<_>, Vec<_>) = quoted.partition(|&text| code.contains(text));
    assert!(!found.is_empty() && gone.is_empty(), "{gone:#?}");
}
