//! The pre-tokenizer, which splits a text into words. No token crosses from one word to the next.

use compat::gguf::{Gguf, Value};
use regex::{CaptureLocations, Regex};

use crate::metadata::optional;
use crate::{Error, Result};

/// A run of white space, less its last character if something follows: that space belongs to the
/// next word. Models write this `\s+(?!\S)|\s+`, but looking ahead takes a backtracking engine,
/// which a long run overwhelms. Here a match ends where its group does, if that took part.
const SPACES: &str = r"\s+$|(\s+)\s|\s";

/// A model's rules for what a word is.
pub struct PreTokenizer {
    /// Each pattern splits further what those before it left, into its matches and the gaps.
    patterns: Vec<Regex>,
    /// Llama 3's rules go beyond words: they also change the merging, and the default for BOS.
    pub is_llama3: bool,
}

impl PreTokenizer {
    /// The rules that the file names.
    ///
    /// Where it names none, llama.cpp goes on with `default`. That gives an early file of Llama 3
    /// the wrong words and no BOS, and nothing else in a file says which rules are right.
    pub fn read(file: &Gguf) -> Result<Self> {
        const KEY: &str = "tokenizer.ggml.pre";
        const UNNAMED: &str = "is missing, so the file doesn't say how to split a text into words: \
            convert the model again, or add it with `gguf-new-metadata --pre-tokenizer`";
        let name = optional(file, KEY, "a string", Value::as_str)?.filter(|name| !name.is_empty());
        Self::named(name.ok_or_else(|| Error::metadata(KEY, UNNAMED))?)
    }

    fn named(name: &str) -> Result<Self> {
        let gpt2 = &format!(r"'(?:s|t|re|ve|m|ll|d)| ?\pL+| ?\pN+| ?[^\s\pL\pN]+|{SPACES}");
        let gpt4 = |number: &str| {
            let contraction = r"'(?i-u:s|t|re|ve|m|ll|d)";
            let (word, symbols) = (r"[^\r\n\pL\pN]?\pL+", r" ?[^\s\pL\pN]+[\r\n]*");
            format!(r"{contraction}|{word}|{number}|{symbols}|\s*[\r\n]+|{SPACES}")
        };
        let is_llama3 = matches!(name, "llama-bpe" | "llama3" | "llama-v3");
        let patterns: &[&str] = match name {
            "gpt-2" => &[gpt2],
            "smollm" => &[r"\pN", gpt2],
            _ if is_llama3 => &[&gpt4(r"\pN{1,3}")],
            "qwen2" => &[&gpt4(r"\pN")],
            "default" => &[r"[\pP$+<=>^~|]+", gpt2, r"\pN+", "[0-9]{3}"],
            _ => {
                let supported = "gpt-2, smollm, llama-bpe, qwen2 and default";
                let name = name.to_owned();
                return Err(Error::Unsupported { what: "pre-tokenizer", name, supported });
            }
        };
        Ok(Self { patterns: patterns.iter().copied().map(compile).collect(), is_llama3 })
    }

    /// The words of `text`. They are never empty, and add up to the text.
    pub fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let mut words = vec![text];
        for pattern in &self.patterns {
            let mut groups = pattern.capture_locations();
            for mut rest in std::mem::take(&mut words) {
                while !rest.is_empty() {
                    let (start, end) = find(pattern, &mut groups, rest);
                    let found = [&rest[..start], &rest[start..end]];
                    words.extend(found.into_iter().filter(|word| !word.is_empty()));
                    rest = &rest[end..];
                }
            }
        }
        words
    }
}

/// Letters, numbers and punctuation are those of Unicode 15.1, as in llama.cpp's tables. This also
/// keeps a newer `regex` from changing the tokens.
fn compile(pattern: &str) -> Regex {
    let pin =
        |pattern: String, class| pattern.replace(class, &format!(r"[{class}&&\p{{age=15.1}}]"));
    let pinned = [r"\pL", r"\pN", r"\pP"].into_iter().fold(pattern.to_owned(), pin);
    Regex::new(&pinned).expect("the patterns are valid")
}

/// Where the first match in `text` starts and ends: both at the text's end, if there is none.
fn find(pattern: &Regex, groups: &mut CaptureLocations, text: &str) -> (usize, usize) {
    match pattern.captures_read(groups, text) {
        Some(found) => groups.get(1).unwrap_or((found.start(), found.end())),
        None => (text.len(), text.len()),
    }
}
