//! Reading and writing GGUF files.

mod changing;
mod corruption;
mod fixtures;
mod layouts;
mod reader;
mod round_trip;
mod split;
mod writer;
