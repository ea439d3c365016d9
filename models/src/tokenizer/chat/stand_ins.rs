//! Keeps a message from forging a control token.
//!
//! A template joins its own text and the messages into one string, in which the names of control
//! tokens are then cut out. So a name in a message goes through the template as one character of
//! private use, and becomes the name again once the real tokens are out.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use crate::tokenizer::Tokenizer;
use crate::tokenizer::special::Fragment;
use crate::tokenizer::vocabulary::Kind;
use crate::{Error, Result};

const PRIVATE_USE: RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

pub struct StandIns<'a> {
    tokenizer: &'a Tokenizer,
    /// The characters that a text has for its own sake.
    taken: HashSet<char>,
    untried: RangeInclusive<char>,
    by_name: HashMap<&'a str, char>,
    names: HashMap<char, &'a str>,
}

impl<'a> StandIns<'a> {
    /// None will be a character of these `texts`.
    pub fn new<'t>(tokenizer: &'a Tokenizer, texts: impl Iterator<Item = &'t str>) -> Self {
        let taken = texts.flat_map(str::chars).filter(|own| PRIVATE_USE.contains(own)).collect();
        let (by_name, names) = Default::default();
        Self { tokenizer, taken, untried: PRIVATE_USE, by_name, names }
    }

    /// `text`, with a stand-in for each name of a control token.
    pub fn hide(&mut self, text: &str) -> Result<String> {
        let (tokenizer, mut hidden) = (self.tokenizer, String::new());
        for fragment in tokenizer.user_defined_and_control.cut_out(text) {
            match fragment {
                Fragment::Text(text) => hidden += text,
                Fragment::Special(token) => match &tokenizer.vocabulary[token] {
                    entry if entry.kind == Kind::Control => hidden.push(self.pick(&entry.name)?),
                    entry => hidden += &entry.name,
                },
            }
        }
        Ok(hidden)
    }

    /// Undoes [`hide`](Self::hide).
    pub fn reveal(&self, hidden: &str) -> String {
        let mut text = String::new();
        for character in hidden.chars() {
            match self.names.get(&character) {
                Some(name) => text += name,
                None => text.push(character),
            }
        }
        text
    }

    fn pick(&mut self, name: &'a str) -> Result<char> {
        if let Some(&stand_in) = self.by_name.get(name) {
            return Ok(stand_in);
        }
        let stand_in = self.untried.find(|free| !self.taken.contains(free)).ok_or_else(|| {
            Error::parameter("the characters of private use in a chat", "only some", "all of them")
        })?;
        self.by_name.insert(name, stand_in);
        self.names.insert(stand_in, name);
        Ok(stand_in)
    }
}
