//! The mdBook preprocessor. What it writes needs no network.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail};
use pulldown_cmark::Event;
use pulldown_latex::config::DisplayMode;
use pulldown_latex::{RenderConfig, Storage};
use serde_json::Value;

use crate::figures::{diagram, roofline, steps, trace};
use crate::{exercise, markdown};

type Render = fn(&str) -> Result<String>;

/// The fenced blocks that are replaced by what they stand for.
const BLOCKS: [(&str, Render); 5] = [
    ("diagram", diagram::render),
    ("steps", steps::render),
    ("trace", trace::render),
    ("roofline", roofline::render),
    ("exercise", exercise::render),
];

/// Reads mdBook's `[context, book]`, and writes the book back.
pub fn run(input: impl Read, output: impl Write) -> Result<()> {
    let (_, mut book): (Value, Value) = serde_json::from_reader(input)?;
    render_chapters(&mut book)?;
    Ok(serde_json::to_writer(output, &book)?)
}

fn render_chapters(value: &mut Value) -> Result<()> {
    if let Some(page) = value["content"].as_str() {
        value["content"] = render(page).with_context(|| format!("in {}", value["path"]))?.into();
    }
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(render_chapters),
        Value::Object(fields) => fields.values_mut().try_for_each(render_chapters),
        _ => Ok(()),
    }
}

fn render(page: &str) -> Result<String> {
    let mut changes = Vec::new();
    for (event, place) in markdown::events(page) {
        match event {
            Event::InlineMath(latex) => {
                changes.push((place, formula(&latex, DisplayMode::Inline)?))
            }
            Event::DisplayMath(latex) => {
                changes.push((place, formula(&latex, DisplayMode::Block)?))
            }
            _ => {}
        }
    }
    for (language, render) in BLOCKS {
        for (place, source) in markdown::blocks(page, language) {
            changes.push((place, render(source)?));
        }
    }
    for (place, listing) in markdown::blocks(page, "rust") {
        changes.push((place, format!("```rust\n{}```", unindented(listing)?)));
    }

    changes.sort_by_key(|(place, _)| place.start);
    let mut page = page.to_owned();
    for (place, html) in changes.into_iter().rev() {
        page.replace_range(place, &html);
    }
    Ok(page)
}

/// A listing from the middle of a file, moved to the left margin.
fn unindented(listing: &str) -> Result<String> {
    let filled = listing.lines().filter(|line| !line.trim().is_empty());
    let margin = filled.map(|line| line.len() - line.trim_start().len()).min();
    // mdBook includes an anchor that doesn't exist as nothing.
    let margin = margin.context("a listing is empty: is its anchor still in the source?")?;
    Ok(listing.lines().flat_map(|line| [line.get(margin..).unwrap_or_default(), "\n"]).collect())
}

fn formula(latex: &str, display_mode: DisplayMode) -> Result<String> {
    let storage = Storage::new();
    let parser = || pulldown_latex::Parser::new(latex, &storage);
    if let Some(error) = parser().find_map(Result::err) {
        bail!("can't read the formula {latex:?}: {error}");
    }
    let mut mathml = String::new();
    let config = RenderConfig { display_mode, ..RenderConfig::default() };
    pulldown_latex::push_mathml(&mut mathml, parser(), config)?;
    // The page is still Markdown, in which these would mean something.
    let escaped = |c: char| match c {
        '*' | '_' | '[' | ']' | '|' | '\\' | '\n' => format!("&#{};", u32::from(c)),
        _ => c.to_string(),
    };
    Ok(mathml.chars().map(escaped).collect())
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn formulas_become_mathml_but_not_in_code() {
        let page = render("Take $x^2$, `$x^2$`.\n\n```console\n$ a $b\n```\n").unwrap();
        assert_eq!(page.matches("<msup><mi>x</mi><mn>2</mn></msup>").count(), 1);
        assert!(page.contains("`$x^2$`") && page.contains("$ a $b"));
    }

    #[test]
    fn listings_move_to_the_margin() {
        assert_eq!(render("```rust\n  a\n\n   b\n```\n").unwrap(), "```rust\na\n\n b\n```\n");
    }

    #[test]
    fn a_bad_formula_or_an_empty_listing_is_an_error() {
        assert!(render(r"$\nonsense$").unwrap_err().to_string().contains("nonsense"));
        assert!(render("```rust\n\n```\n").unwrap_err().to_string().contains("anchor"));
    }
}
