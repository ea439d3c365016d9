//! The files that commands read and write, other than GGUF. Every error names its file.

mod map;
pub mod npy;
pub mod output;
pub mod safetensors;
