//! All that the program prints: results on stdout, and anything else on stderr.
//!
//! `println!` and `eprintln!` are avoided, because they panic once a pipe's reader has gone.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::text::printable;

/// Prints results in the form that the user chose.
#[derive(Clone, Copy)]
pub struct Console {
    /// Whether results are for a program to read.
    pub json: bool,
}

impl Console {
    /// Prints `report` as JSON or as text. Its text should end with a newline.
    pub fn print(self, report: &(impl Serialize + Display)) -> Result<()> {
        if self.json { write_out(json(report)? + "\n") } else { write_out(report) }.map(drop)
    }

    /// Prints a piece of a text at once, unless results are JSON. Returns whether anyone still reads.
    /// A pipe or a file gets it as it is.
    pub fn stream(self, piece: &str) -> Result<bool> {
        match self {
            Self { json: true } => Ok(true),
            _ if io::stdout().is_terminal() => write_out(for_a_terminal(piece)),
            _ => write_out(piece),
        }
    }
}

/// `text` with its lines and tabs, and escapes for anything else that a terminal would act on.
fn for_a_terminal(text: &str) -> String {
    let shown = |character| match character {
        '\n' | '\t' => String::from(character),
        _ => printable(&String::from(character)),
    };
    text.chars().map(shown).collect()
}

/// Returns whether stdout still has a reader.
fn write_out(text: impl Display) -> Result<bool> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("can't write to standard output"),
    }
}

/// Prints one line on stderr.
pub fn notice(message: impl Display) {
    // If stderr fails, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// A bar on stderr, if that is a terminal, for this `amount` of work. Dropping it clears it.
pub fn progress_bar(amount: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {eta:>3} left  {wide_msg}");
    ProgressBar::new(amount as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

fn json(report: &impl Serialize) -> Result<String> {
    // JSON lets strings hold these control characters as they are, but terminals act on them.
    let is_raw_control = |character| matches!(character, '\u{7f}'..='\u{9f}');
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(report)?.chars() {
        if is_raw_control(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    Ok(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_only_lines_and_tabs_as_they_are() {
        assert_eq!(for_a_terminal("é\t\r\n\x1b[2J"), "é\t\\r\n\\u{1b}[2J");
    }
}
