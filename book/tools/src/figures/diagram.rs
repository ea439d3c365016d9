//! Diagrams: rows of coloured cells, which follow the reader's theme.
//!
//! ```text
//! a label | a:a cell in colour a | a plain cell, twice as wide *2 | ~ text without a box
//! > a note between two rows
//! ```
//!
//! The colours are `a` to `d`, and `x` marks what is wasted. `book/theme/qgemm.css` styles them.

use anyhow::{Context, Result};

use super::escape;

pub fn render(source: &str) -> Result<String> {
    let lines = source.lines().filter(|line| !line.trim().is_empty()).map(row);
    Ok(format!("<div class=\"diagram\">{}</div>\n", lines.collect::<Result<String>>()?))
}

fn row(line: &str) -> Result<String> {
    if let Some(note) = line.strip_prefix('>') {
        return Ok(format!("<div class=\"note\">{}</div>", escape(note)));
    }
    let (label, cells) =
        line.split_once('|').with_context(|| format!("the diagram's row {line:?} has no cells"))?;
    let cells: String = cells.split('|').map(cell).collect();
    Ok(format!("<div class=\"label\">{}</div><div class=\"cells\">{cells}</div>", escape(label)))
}

fn cell(text: &str) -> String {
    let text = text.trim();
    let sized = text.rsplit_once('*').and_then(|(text, width)| Some((text, width.parse().ok()?)));
    let (text, width): (_, u32) = sized.unwrap_or((text, 1));
    let (class, text) = match text.split_once(':') {
        Some((colour @ ("a" | "b" | "c" | "d" | "x"), text)) => (colour, text),
        _ => text.strip_prefix('~').map_or(("plain", text), |text| ("bare", text)),
    };
    format!("<div style=\"flex:{width}\"><span class=\"{class}\">{}</span></div>", escape(text))
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn cells_have_colours_and_widths() {
        let html = render("row | b:i < n *3 | ~ so on\n> then").unwrap();
        assert!(html.contains(r#"<div style="flex:3"><span class="b">i &lt; n</span>"#));
        assert!(html.contains(r#"<span class="bare">so on</span>"#));
        assert!(html.contains(r#"<div class="note">then</div>"#));
        assert!(render("only a label").is_err());
    }
}
