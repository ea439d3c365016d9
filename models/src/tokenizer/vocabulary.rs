//! The tokens of a model: their names and kinds.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use compat::gguf::{Array, Gguf, Value};

use crate::error::quoted;
use crate::metadata::{optional, required};
use crate::{Error, Result, Token};

pub const NAMES: &str = "tokenizer.ggml.tokens";
const TYPES: &str = "tokenizer.ggml.token_type";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Bytes of text, named in GPT-2's alphabet.
    Normal,
    /// A signal to or from the model, such as the end of a turn.
    Control,
    /// Text that was added to the vocabulary after the merges were learned, named as it is written.
    UserDefined,
    /// Padding, which stands for no text.
    Unused,
}

impl Kind {
    /// ggml's types 2 (unknown) and 6 (byte) act here as 3 (control) and 1 (normal) do.
    fn from_ggml(number: i32) -> Self {
        match number {
            1 | 6 => Self::Normal,
            2 | 3 => Self::Control,
            4 => Self::UserDefined,
            _ => Self::Unused,
        }
    }
}

pub struct Entry {
    /// Never empty.
    pub name: String,
    pub kind: Kind,
}

pub struct Vocabulary {
    entries: Vec<Entry>,
    by_name: HashMap<String, Token>,
}

impl Vocabulary {
    pub fn read(file: &Gguf) -> Result<Self> {
        let names = required(file, NAMES, "an array of strings", Value::as_strings)?;
        if names.is_empty() {
            return Err(Error::metadata(NAMES, "is empty"));
        }
        let types = optional(file, TYPES, "an i32 for each token", |value| match value {
            Value::Array(Array::I32(types)) if types.len() >= names.len() => Some(types),
            _ => None,
        })?;

        let mut entries = Vec::with_capacity(names.len());
        let mut by_name = HashMap::with_capacity(names.len());
        for (token, name) in (0..).zip(names.iter()) {
            let name = if name.is_empty() { format!("[EMPTY_{token}]") } else { name.to_owned() };
            if by_name.insert(name.clone(), token).is_some() {
                return Err(Error::metadata(NAMES, format!("has {} twice", quoted(&name))));
            }
            let kind = types.map_or(Kind::Normal, |types| Kind::from_ggml(types[token as usize]));
            entries.push(Entry { name, kind });
        }
        Ok(Self { entries, by_name })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn find(&self, name: &str) -> Option<Token> {
        self.by_name.get(name).copied()
    }

    /// Every token, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Token, &Entry)> {
        (0..).zip(&self.entries)
    }

    /// The token that a file means by `id`. Converters also write ids that stand for none, such as
    /// −1, or that of a padding token which was added after the embeddings were made.
    pub fn token(&self, id: i128) -> Option<Token> {
        Token::try_from(id).ok().filter(|&token| (token as usize) < self.len())
    }
}

impl Index<Token> for Vocabulary {
    type Output = Entry;

    fn index(&self, token: Token) -> &Entry {
        &self.entries[token as usize]
    }
}

impl IndexMut<Token> for Vocabulary {
    fn index_mut(&mut self, token: Token) -> &mut Entry {
        &mut self.entries[token as usize]
    }
}
