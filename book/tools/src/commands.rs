//! Running what the book tells its reader to type.
//!
//! In a `console` block, a line that starts with `$ ` is a command, and the lines below it are some of
//! what it prints. Spacing and the order of lines don't count, and `…` stands for any text. A command
//! must succeed, unless it ends in `# fails`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::markdown;

pub fn run(pages: &[PathBuf]) -> Result<()> {
    let mut failures = 0;
    for page in pages {
        let text = markdown::read(page)?;
        for (_, block) in markdown::blocks(&text, "console") {
            for session in format!("\n{block}").split("\n$ ").skip(1) {
                let (command, shown) = session.split_once('\n').unwrap_or((session, ""));
                let start = Instant::now();
                let outcome = check(command, shown);
                println!("{:5.1} s  {command}", start.elapsed().as_secs_f32());
                if let Err(error) = outcome {
                    println!("{}: {error:#}", page.display());
                    failures += 1;
                }
            }
        }
    }
    ensure!(failures == 0, "{failures} commands don't do what the book says");
    Ok(())
}

/// `command`, as a reader would run it.
pub fn shell(command: &str) -> Command {
    let mut shell = Command::new("bash");
    // The book shows what a reader without a GPU sees.
    shell.args(["-c", command]).env("CUDA_VISIBLE_DEVICES", "");
    // Cargo set these for this program, and build scripts that see them change would run again.
    let ours = ["CARGO_PKG_", "CARGO_MANIFEST_", "LD_LIBRARY_PATH"];
    for (name, _) in std::env::vars_os() {
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            shell.env_remove(name);
        }
    }
    shell
}

fn check(command: &str, shown: &str) -> Result<()> {
    let output = shell(&format!("exec 2>&1; {command}")).output().context("can't run bash")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let status = output.status;
    ensure!(status.success() != command.ends_with("# fails"), "it ends with {status}:\n{printed}");
    for line in shown.lines().filter(|line| !line.trim().is_empty()) {
        let is_there = printed.lines().any(|printed| matches(line, printed));
        ensure!(is_there, "it doesn't print {line:?}, but:\n{printed}");
    }
    Ok(())
}

fn matches(pattern: &str, line: &str) -> bool {
    let [pattern, line] =
        [pattern, line].map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let mut pieces = pattern.split('…');
    let Some(rest) = line.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::{check, matches};

    #[test]
    fn an_ellipsis_stands_for_any_text() {
        assert!(matches("a  b", " a b ") && matches("a.rs:… load … 3", "a.rs:7 load 1 2 3"));
        assert!(!matches("a b", "a b c") && !matches("a … 3", "a 1 33") && !matches("…x…", "y"));
    }

    #[test]
    fn the_status_and_each_line_count() {
        assert!(check("echo a; echo b >&2", "b\na").is_ok() && check("false # fails", "").is_ok());
        assert!(check("echo a", "b").is_err() && check("false", "").is_err());
        assert!(check("true # fails", "").is_err());
    }
}
