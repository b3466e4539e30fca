//! A Markdown file, taken apart.

use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub(crate) struct Page {
    /// From the repository's root.
    pub(crate) name: String,
    pub(crate) anchors: Vec<String>,
    pub(crate) links: Vec<String>,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub(crate) language: String,
    /// The comment on the line before it.
    pub(crate) marker: Option<String>,
    pub(crate) text: String,
}

pub(crate) fn path(name: &str) -> PathBuf {
    mca_testkit::root().join(name)
}

pub(crate) fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The book's pages, and those beside it.
pub(crate) fn all() -> Vec<Page> {
    let in_folder = |folder: &'static str| {
        let files = path(folder).read_dir().unwrap();
        files.map(move |file| format!("{folder}{}", file.unwrap().file_name().display()))
    };
    let names = in_folder("").chain(in_folder("docs/"));
    Vec::from_iter(names.filter(|name| name.ends_with(".md")).map(Page::parse))
}

impl Page {
    fn parse(name: String) -> Self {
        let (source, mut page) = (read(&name), Self::default());
        let (mut text, mut marker, mut language) = (String::new(), None, String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::Html(html) => {
                    let comment = html.trim().strip_prefix("<!--");
                    let comment = comment.and_then(|it| it.strip_suffix("-->"));
                    marker = comment.map(|it| it.trim().to_owned());
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    if let CodeBlockKind::Fenced(info) = kind {
                        language = info.into_string();
                    }
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    language: std::mem::take(&mut language),
                    marker: marker.take(),
                    text: text.clone(),
                }),
                _ => {}
            }
        }
        Self { name, ..page }
    }
}

fn anchor(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    String::from_iter(
        heading
            .to_lowercase()
            .replace(' ', "-")
            .chars()
            .filter(kept),
    )
}
