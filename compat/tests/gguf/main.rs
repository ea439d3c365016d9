//! Reading and writing GGUF files.

mod corruption;
mod fixtures;
mod reader;
mod round_trip;
mod split;
mod writer;
