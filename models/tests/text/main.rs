//! The parts around a model, on tiny vocabularies.

mod fixtures;
mod perplexity;
mod sampler;
mod tokenizer;
