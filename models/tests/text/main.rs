//! The parts around a model, on tiny vocabularies.

mod chat;
mod fixtures;
mod perplexity;
mod sampler;
mod tables;
mod tokenizer;
