//! Language models from GGUF files.
//!
//! A [`Tokenizer`] turns text into tokens, and a model turns those into logits: a score for each
//! token that could come next. A [`Sampler`] picks one, which a [`Decoder`] turns back into text.
//! [`Perplexity`] measures how well the logits predict a text.

mod error;
mod logits;
mod metadata;
mod perplexity;
mod sampler;
mod tokenizer;

pub use error::{Error, Result};
pub use perplexity::{Estimate, Perplexity};
pub use sampler::Sampler;
pub use tokenizer::{ControlTokens, Decoder, Tokenizer};

/// An index into a model's vocabulary.
pub type Token = u32;
