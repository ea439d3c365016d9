//! `.safetensors` files, and the folders that they are published in.

mod checkpoint;
mod file;
mod folder;
mod header;

pub use checkpoint::Checkpoint;
pub use file::Safetensors;
pub use header::Entry;
