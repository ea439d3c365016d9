//! Finding things in the book's source.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()))
}

/// Each thing in `page`, with the bytes that it came from.
pub fn events(page: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    Parser::new_ext(page, Options::ENABLE_MATH | Options::ENABLE_TABLES).into_offset_iter()
}

/// The place and the content of each fenced block in `language`.
pub fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = (Range<usize>, &'a str)> {
    events(page).filter_map(move |(event, place)| {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) = event else { return None };
        let (_, content) = page[place.clone()].split_once('\n')?;
        (&*label == language).then(|| (place, content.trim_end().trim_end_matches('`')))
    })
}

/// Where the links and images of `page` point.
pub fn destinations(page: &str) -> impl Iterator<Item = String> {
    events(page).filter_map(|(event, _)| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    })
}

/// The pages, in the order in which they are read.
pub fn chapters() -> Result<Vec<PathBuf>> {
    let folder = Path::new("book/src");
    Ok(destinations(&read(&folder.join("SUMMARY.md"))?).map(|page| folder.join(page)).collect())
}
