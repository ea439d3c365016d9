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
    let (mut rows, mut least_width) = (String::new(), 0);
    for line in source.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(note) = line.strip_prefix('>') {
            rows += &format!("<div class=\"note\">{}</div>", escape(note));
            continue;
        }
        let (label, cells) = line
            .split_once('|')
            .with_context(|| format!("the diagram's row {line:?} has no cells"))?;
        let cells = Vec::from_iter(cells.split('|').map(Cell::parse));
        let shares: usize = cells.iter().map(|cell| cell.share).sum();
        least_width = cells
            .iter()
            .map(|cell| cell.least_width() * shares / cell.share.max(1))
            .fold(least_width, usize::max);
        let cells = String::from_iter(cells.iter().map(Cell::html));
        rows += &format!(
            "<div class=\"label\">{}</div><div class=\"cells\">{cells}</div>",
            escape(label)
        );
    }
    Ok(format!("<div class=\"diagram\" style=\"--least:{least_width}ch\">{rows}</div>\n"))
}

struct Cell<'a> {
    class: &'a str,
    text: &'a str,
    /// Of its row's width.
    share: usize,
}

impl<'a> Cell<'a> {
    fn parse(text: &'a str) -> Self {
        let text = text.trim();
        let sized =
            text.rsplit_once('*').and_then(|(text, share)| Some((text, share.parse().ok()?)));
        let (text, share) = sized.unwrap_or((text, 1));
        let (class, text) = match text.split_once(':') {
            Some((colour @ ("a" | "b" | "c" | "d" | "x"), text)) => (colour, text),
            _ => text.strip_prefix('~').map_or(("plain", text), |text| ("bare", text)),
        };
        Self { class, text, share }
    }

    /// The characters that it needs if its text is wrapped. A page that has fewer scrolls the diagram.
    fn least_width(&self) -> usize {
        1 + self.text.split(' ').map(|word| word.chars().count()).fold(0, usize::max)
    }

    fn html(&self) -> String {
        let Self { class, text, share } = self;
        format!("<div style=\"flex:{share}\"><span class=\"{class}\">{}</span></div>", escape(text))
    }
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
