//! Running the program, and holding it to its conventions.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, FileType};
use std::process::{Command, Output};

use serde_json::Value;

/// Ways to run a command. Each returns what it printed.
pub trait Run {
    /// Stdout and stderr. It must end with `code`, and print no raw control characters.
    fn exits_with(&mut self, code: i32) -> (String, String);

    /// Stdout. It must succeed.
    #[track_caller]
    fn text(&mut self) -> String {
        self.exits_with(0).0
    }

    /// Stdout with `--json`. It must end with `code`.
    fn json(&mut self, code: i32) -> Value;

    /// It must fail with one error that has all of `phrases`, print no result, and change no file.
    fn is_refused(&mut self, phrases: &[&str]);

    /// The command line must be rejected, with a message that has `phrase`.
    #[track_caller]
    fn is_misuse(&mut self, phrase: &str) {
        let (_, stderr) = self.exits_with(2);
        assert!(stderr.contains(phrase), "no {phrase:?} in {stderr}");
    }
}

impl Run for Command {
    #[track_caller]
    fn exits_with(&mut self, code: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{self:?} printed\n{stdout}{stderr}");
        for line in stdout.lines().chain(stderr.lines()) {
            assert!(!line.contains(char::is_control), "{line:?}");
        }
        (stdout, stderr)
    }

    #[track_caller]
    fn json(&mut self, code: i32) -> Value {
        serde_json::from_str(&self.arg("--json").exits_with(code).0).unwrap()
    }

    #[track_caller]
    fn is_refused(&mut self, phrases: &[&str]) {
        let files_before = files_beside(self);
        let (stdout, stderr) = self.exits_with(1);
        assert_eq!(stdout, "");
        assert!(files_beside(self) == files_before, "{self:?} changed its folder");
        let lines: Vec<_> = stderr.lines().filter(|line| !line.starts_with("device: ")).collect();
        assert!(lines.len() == 1 && lines[0].starts_with("error: "), "{stderr}");
        for phrase in phrases {
            assert_eq!(lines[0].matches(phrase).count(), 1, "{phrase:?} in {stderr}");
        }
    }
}

fn files_beside(command: &Command) -> BTreeMap<OsString, (FileType, Vec<u8>)> {
    let entries = fs::read_dir(command.get_current_dir().unwrap()).unwrap().map(Result::unwrap);
    let describe = |entry: DirEntry| {
        let kind = entry.file_type().unwrap();
        let bytes = if kind.is_file() { fs::read(entry.path()).unwrap() } else { Vec::new() };
        (entry.file_name(), (kind, bytes))
    };
    entries.map(describe).collect()
}

/// Asserts that a line of `text` starts with the words of `row`, however they are spaced.
#[track_caller]
pub fn assert_has_row(text: &str, row: &str) {
    let words: Vec<_> = row.split_whitespace().collect();
    let matches = |line: &str| line.split_whitespace().collect::<Vec<_>>().starts_with(&words);
    assert!(text.lines().any(matches), "no row {row:?} in\n{text}");
}
