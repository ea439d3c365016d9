//! Language models from GGUF files.
//!
//! A [`Tokenizer`] turns text into tokens, and a [`Session`] of a [`Model`] turns those into logits: a
//! score for each token that could come next. A [`Sampler`] picks one, which a [`Decoder`] turns back
//! into text. A [`ChatTemplate`] makes the prompt for an instruct model. [`Perplexity`] measures how well
//! the logits predict a text, and [`blocks`] has the parts that models are made of.
//!
//! ```no_run
//! use qgemm::{Device, gguf::Gguf};
//! use qgemm_models::{ControlTokens, Model, Sampler, Session, Tokenizer};
//!
//! let file = Gguf::open("model.gguf")?;
//! let (tokenizer, model) = (Tokenizer::from_gguf(&file)?, Model::load(&Device::from_env()?, &file)?);
//! let (mut session, mut decoder) = (Session::new(&model, 512)?, tokenizer.decoder(ControlTokens::Ignored));
//! let mut sampler = Sampler::greedy().suppress(tokenizer.suppressed());
//! let mut tokens = tokenizer.encode_prompt("Once upon a time", ControlTokens::Named)?;
//! for _ in 0..32 {
//!     tokens = vec![sampler.sample(&session.feed(&tokens)?)?];
//!     print!("{}", decoder.push(tokens[0])?);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod blocks;
mod error;
mod logits;
mod metadata;
mod model;
mod perplexity;
mod sampler;
mod session;
#[cfg(feature = "synthetic")]
pub mod synthetic;
mod token;
mod tokenizer;

pub use error::{Error, Result};
pub use model::Model;
pub use perplexity::{Estimate, Perplexity};
pub use sampler::Sampler;
pub use session::Session;
pub use token::Token;
pub use tokenizer::{ChatTemplate, ControlTokens, Decoder, Message, Tokenizer};
