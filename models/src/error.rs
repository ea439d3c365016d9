//! What can go wrong.

use crate::Token;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model can't be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file asks for something that is not implemented.
    #[error("the {what} {} is not supported (only {supported})", quoted(name))]
    #[non_exhaustive]
    Unsupported {
        /// The kind of thing, such as a tokenizer.
        what: &'static str,
        /// Its name in the file.
        name: String,
        /// The names that would do.
        supported: &'static str,
    },
    /// An entry of the file's metadata is missing or malformed.
    #[error("{key} {problem}")]
    #[non_exhaustive]
    Metadata {
        /// The entry's key.
        key: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A tensor of the file is missing, misshapen, of the wrong type, or of no use to the model.
    #[error("tensor {} {problem}", quoted(name))]
    #[non_exhaustive]
    Tensor {
        /// The tensor's name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The device refused an op, or failed at one.
    #[error(transparent)]
    Device(#[from] qgemm::Error),
    /// A text has outgrown its session's context.
    #[error("{tokens} tokens don't fit in a context of {context}")]
    #[non_exhaustive]
    ContextFull {
        /// The text's length, with the tokens that were refused.
        tokens: usize,
        /// The context's length.
        context: usize,
    },
    /// A context is longer than the model's table of positions.
    #[error("a context of {context} tokens is too long: the model has only {positions} positions")]
    #[non_exhaustive]
    ContextTooLong {
        /// The context's length.
        context: usize,
        /// The table's.
        positions: usize,
    },
    /// A token is past the end of the vocabulary.
    #[error("there is no token {token} in a vocabulary of {vocab_size}")]
    #[non_exhaustive]
    NoSuchToken {
        /// The token.
        token: Token,
        /// How many there are.
        vocab_size: usize,
    },
    /// A text has a character that no tokens of the vocabulary add up to.
    #[error("the vocabulary can't spell {character:?} (U+{:04X})", u32::from(*character))]
    #[non_exhaustive]
    Unspellable {
        /// The first such character.
        character: char,
    },
    /// A setting is out of its range.
    #[error("{name} must be {range}, not {value}")]
    #[non_exhaustive]
    Parameter {
        /// The setting.
        name: &'static str,
        /// What it may be.
        range: &'static str,
        /// What it is.
        value: String,
    },
    /// A model's logits are not finite, or there is the wrong number of them.
    #[error("bad logits: {0}")]
    Logits(String),
    /// A text is too short to measure perplexity on.
    #[error("the text has {tokens} tokens, but perplexity needs two contexts of {context}")]
    #[non_exhaustive]
    TextTooShort {
        /// The text's length.
        tokens: usize,
        /// The context's length.
        context: usize,
    },
}

impl Error {
    pub(crate) fn metadata(key: &str, problem: impl Into<String>) -> Self {
        Self::Metadata { key: key.to_owned(), problem: problem.into() }
    }

    pub(crate) fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn parameter(name: &'static str, range: &'static str, value: impl ToString) -> Self {
        Self::Parameter { name, range, value: value.to_string() }
    }
}

/// Text from a file, for a message: in quotes, with escapes, and cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    let start = format!("{text:.100}");
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
