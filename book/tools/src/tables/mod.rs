//! The tables of figures, which are written from the benchmark's saved results.
//!
//! Each stands between `<!-- ANCHOR: name -->` and `<!-- ANCHOR_END: name -->`, so that it reads well in
//! the source, and a chapter can include it.

mod accuracy;
mod basket;
mod ladders;
mod matmul;
mod older_tier;
mod operators;
mod results;
mod rungs;
mod step;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::results::Results;
use crate::markdown;

const ACCURACY: &str = "benches/results/h100-accuracy.csv";
const OLDER_TIER: &str = "benches/results/h100-sm80.csv";
const PAGES: [&str; 2] = ["README.md", "book/src/reference/performance.md"];

/// Rewrites the tables, or with `only_check` fails if that would change one.
pub fn update(only_check: bool) -> Result<()> {
    let results = Results::saved()?;
    let accuracy = accuracy::parse(&markdown::read(Path::new(ACCURACY))?).context(ACCURACY)?;
    for page in PAGES {
        let old = markdown::read(Path::new(page))?;
        let new = fill(&old, |name| named(name, &results, &accuracy)).context(page)?;
        if new != old {
            ensure!(!only_check, "{page} is out of date: run `cargo run -p qgemm-book -- tables`");
            fs::write(page, new).with_context(|| format!("can't write {page}"))?;
        }
    }
    Ok(())
}

fn named(name: &str, results: &Results, accuracy: &[accuracy::Row]) -> Result<String> {
    match name {
        "agreement" => accuracy::agreement(accuracy),
        "divergence" => accuracy::divergence(accuracy),
        "card" => operators::card(results),
        "headline" => matmul::headline(results),
        "quantized" => matmul::quantized(results),
        "rates" => matmul::rates(results),
        "marlin" => matmul::marlin(results),
        "f16" => matmul::f16(results),
        "f32_ladder" => ladders::f32(results),
        "ladder" => ladders::four_bit(results),
        "operators" => operators::rowwise(results),
        "prefill" => operators::prefill(results),
        "decode" => operators::decode(results),
        "models" => operators::models(results),
        "basket" => basket::models(results),
        "serving" => basket::serving(results),
        "experts" => basket::experts(results),
        "rare" => matmul::rare(results),
        "step" => step::budget(results),
        "sm_80" => older_tier::prompts(&Results::read(OLDER_TIER)?),
        _ => {
            let ladder =
                name.strip_prefix("rungs_").and_then(|ladder| rungs::named(ladder, results));
            ladder.with_context(|| format!("no table is called {name}"))?
        }
    }
}

/// `page`, with what `content` gives for each name between its two marks.
fn fill(page: &str, content: impl Fn(&str) -> Result<String>) -> Result<String> {
    let mut pieces = page.split("<!-- ANCHOR: ");
    let mut filled = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let name = piece.split(' ').next().unwrap_or_default();
        let end = format!("<!-- ANCHOR_END: {name} -->");
        let (_, after) = piece.split_once(&end).with_context(|| format!("{name} has no end"))?;
        filled += &format!("<!-- ANCHOR: {name} -->\n{}\n{end}{after}", content(name)?);
    }
    Ok(filled)
}

/// A Markdown table, less the columns of peers that weren't measured. `headings` are parted by ` | `.
fn table(headings: &str, rows: impl IntoIterator<Item = Result<Vec<String>>>) -> Result<String> {
    let rows = rows.into_iter().collect::<Result<Vec<_>>>()?;
    let headings = Vec::from_iter(headings.split(" | ").map(String::from));
    let has_figures = |&column: &usize| rows.iter().any(|row| !row[column].is_empty());
    let columns = Vec::from_iter((0..headings.len()).filter(has_figures));
    let line = |cells: &Vec<String>| {
        format!("| {} |\n", Vec::from_iter(columns.iter().map(|&i| &*cells[i])).join(" | "))
    };
    let rule = format!("|{}\n", "---|".repeat(columns.len()));
    Ok(line(&headings) + &rule + &String::from_iter(rows.iter().map(line)))
}

/// A time, to about three digits.
fn time(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0))
}

fn ratio(value: Option<f64>) -> String {
    value.map(|value| format!("{value:.2}×")).unwrap_or_default()
}

/// A bar chart's bar, for a `share` of at most 1.
fn bar(share: f64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = ((share * 96.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn only_what_is_between_the_marks_changes() {
        let page = |table| format!("a\n<!-- ANCHOR: t -->\n{table}\n<!-- ANCHOR_END: t -->\nb");
        assert_eq!(fill(&page("old"), |name| Ok(name.repeat(2))).unwrap(), page("tt"));
        assert!(fill("<!-- ANCHOR: t -->", |_| Ok(String::new())).is_err());
    }
}
