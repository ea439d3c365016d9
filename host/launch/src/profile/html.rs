//! A profile as one page that needs no other file.

use std::fmt;

use html_escape::encode_text;

use super::pictures::{Access, Roof};
use super::report::{Line, Report};
use super::text::Facts;

/// The lines that are shown before and after one with counts.
const CONTEXT: u32 = 8;

pub struct Page<'a>(pub &'a Report);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (report, style) = (self.0, include_str!("page.css"));
        let title = report.title();
        let title = encode_text(&title);
        writeln!(
            f,
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>"#
        )?;
        writeln!(
            f,
            r#"<meta name="viewport" content="width=device-width"><style>{style}</style>"#
        )?;
        writeln!(f, "<h1>{title}</h1>")?;
        write_facts(f, &report.facts())?;
        writeln!(f, "{}", Roof(&report.roofline))?;
        writeln!(
            f,
            "<p>Click an operation to see its most wasteful request. A number there is a lane, at the bytes \
             that it wants, and + means that others want them too. A tinted cell is moved whole. In shared \
             memory, a column with several rows is a conflict, if its lanes are served together.</p>"
        )?;
        for launch in &report.launches {
            writeln!(f, "<h2>{}</h2>", encode_text(&launch.title()))?;
            write_facts(f, &launch.facts())?;
            launch
                .lines
                .chunk_by(|a, b| a.file == b.file)
                .try_for_each(|lines| write_file(f, lines))?;
        }
        writeln!(f, "</html>")
    }
}

fn write_facts(f: &mut fmt::Formatter<'_>, facts: &Facts) -> fmt::Result {
    write!(f, "<dl>")?;
    facts.iter().try_for_each(|(label, text)| write!(f, "<dt>{label}<dd>{}", encode_text(text)))?;
    writeln!(f, "</dl>")
}

/// The source around `lines`, which are of one file and in order.
fn write_file(f: &mut fmt::Formatter<'_>, lines: &[Line]) -> fmt::Result {
    writeln!(f, r#"<h3>{}</h3><div class="source">"#, encode_text(lines[0].file))?;
    let Some(source) = &lines[0].source else {
        lines.iter().try_for_each(|line| write_counts(f, line))?;
        return writeln!(f, "</div>");
    };
    let is_near = |number: u32| lines.iter().any(|line| line.line.abs_diff(number) <= CONTEXT);
    for (number, code) in (1..).zip(source.lines()) {
        if is_near(number) {
            writeln!(f, "<pre><i>{number}</i>{}</pre>", encode_text(code))?;
        } else if is_near(number - 1) {
            writeln!(f, "<pre><i>⋮</i></pre>")?;
        }
        lines
            .iter()
            .filter(|line| line.line == number)
            .try_for_each(|line| write_counts(f, line))?;
    }
    writeln!(f, "</div>")
}

fn write_counts(f: &mut fmt::Formatter<'_>, line: &Line) -> fmt::Result {
    let cells = Line::HEADINGS.into_iter().zip(line.cells()).filter(|(_, cell)| !cell.is_empty());
    let cells: Vec<_> = cells.map(|(heading, cell)| format!("{cell} {heading}")).collect();
    let summary = format!("<b>{}</b> at line {}: {}", line.operation, line.line, cells.join(", "));
    let Some(example) = &line.example else {
        return writeln!(f, r#"<div class="counts">{summary}</div>"#);
    };
    let state = if line.counts.is_wasteful() {
        r#"class="counts wasteful" open"#
    } else {
        r#"class="counts""#
    };
    let picture = Access { example, is_shared: line.is_shared };
    writeln!(f, "<details {state}><summary>{summary}</summary>{picture}</details>")
}
