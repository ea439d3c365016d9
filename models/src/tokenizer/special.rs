//! Special tokens, which are cut out of a text whole before it is split into words.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::vocabulary::{Kind, NAMES, Vocabulary};
use crate::{Error, Result, Token};

/// A stretch of a text, once special tokens are cut out.
pub enum Fragment<'a> {
    Text(&'a str),
    Special(Token),
}

/// Finds tokens by their names.
///
/// Where two overlap, llama.cpp takes the longer, even if the shorter starts first. So a text is
/// searched once for each length of name, longest first, for all the names of that length at once.
pub struct SpecialTokens(Vec<(AhoCorasick, Vec<Token>)>);

impl SpecialTokens {
    /// The tokens of these `kinds`.
    pub fn new(vocabulary: &Vocabulary, kinds: &[Kind]) -> Result<Self> {
        let mut by_length = BTreeMap::<usize, Vec<Token>>::new();
        for (token, entry) in vocabulary.iter().filter(|(_, entry)| kinds.contains(&entry.kind)) {
            by_length.entry(entry.name.len()).or_default().push(token);
        }
        let searches = by_length.into_values().rev().map(|tokens| {
            // The other kinds search faster, but take a table of up to 1 KiB for each byte of a name.
            let search = AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(tokens.iter().map(|&token| &vocabulary[token].name))
                .map_err(|_| Error::metadata(NAMES, "has too many special tokens to search for"))?;
            Ok((search, tokens))
        });
        searches.collect::<Result<_>>().map(Self)
    }

    /// The tokens that `text` names, and what lies between them.
    pub fn cut_out<'a>(&self, text: &'a str) -> Vec<Fragment<'a>> {
        let mut fragments = vec![Fragment::Text(text)];
        for (search, tokens) in &self.0 {
            for fragment in std::mem::take(&mut fragments) {
                let Fragment::Text(text) = fragment else {
                    fragments.push(fragment);
                    continue;
                };
                let mut start = 0;
                for found in search.find_iter(text) {
                    fragments.push(Fragment::Text(&text[start..found.start()]));
                    fragments.push(Fragment::Special(tokens[found.pattern()]));
                    start = found.end();
                }
                fragments.push(Fragment::Text(&text[start..]));
            }
        }
        fragments
    }
}
