//! The heart of BPE: a word starts as single bytes, and neighbours merge until no more can.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use compat::gguf::{Gguf, Value};

use super::alphabet::spell;
use crate::error::quoted;
use crate::metadata::required;
use crate::{Error, Result};

/// The pairs that merge, written `"left right"`, each with its rank: the order it was learned in.
pub struct Merges(HashMap<String, usize>);

impl Merges {
    pub fn read(file: &Gguf) -> Result<Self> {
        const KEY: &str = "tokenizer.ggml.merges";
        let pairs = required(file, KEY, "an array of strings", Value::as_strings)?;
        let mut ranks = HashMap::with_capacity(pairs.len());
        for (rank, pair) in pairs.iter().enumerate() {
            if !pair.contains(' ') {
                return Err(Error::metadata(
                    KEY,
                    format!("has {}, which is not a pair", quoted(pair)),
                ));
            }
            ranks.entry(pair.to_owned()).or_insert(rank);
        }
        Ok(Self(ranks))
    }

    /// The pieces that `word` ends up in.
    ///
    /// The pair of lowest rank merges first, and the leftmost of equals. Searching the word for it
    /// each time would be quadratic, so the pieces form a linked list and the pairs wait in a heap.
    pub fn apply<'a>(&self, word: &'a [u8]) -> Vec<&'a [u8]> {
        // A piece goes by the byte it starts at. It has no end once merged into the one before.
        let mut ends: Vec<Option<usize>> = (1..=word.len()).map(Some).collect();
        let mut before: Vec<Option<usize>> = (0..word.len()).map(|at| at.checked_sub(1)).collect();

        let mut name = String::new();
        let mut pair = |left: usize, right: usize, end: usize| {
            name.clear();
            name.extend(spell(&word[left..right]).chain([' ']).chain(spell(&word[right..end])));
            self.0.get(&name).map(|&rank| Reverse((rank, left, right, end)))
        };
        let mut pairs: BinaryHeap<_> =
            (1..word.len()).filter_map(|right| pair(right - 1, right, right + 1)).collect();

        while let Some(Reverse((_, left, right, end))) = pairs.pop() {
            if ends[left] != Some(right) || ends[right] != Some(end) {
                continue; // One of the two has merged with its other neighbour since.
            }
            (ends[left], ends[right]) = (Some(end), None);
            pairs.extend(before[left].and_then(|previous| pair(previous, left, end)));
            if let Some(&Some(next_end)) = ends.get(end) {
                before[end] = Some(left);
                pairs.extend(pair(left, end, next_end));
            }
        }
        ends.iter().enumerate().filter_map(|(start, &end)| Some(&word[start..end?])).collect()
    }
}
