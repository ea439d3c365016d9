//! Models as Hugging Face publishes them: [`safetensors`] files, and the [`gptq`] layers in them.
//!
//! This crate finds and checks tensors, and knows nothing of devices. It hands them out as the same
//! [`TensorView`](compat::gguf::TensorView)s that a GGUF file has, which `qgemm` uploads.
//!
//! No file is trusted: none takes memory, or makes a message, out of proportion to its size.

mod error;
pub mod gptq;
mod json;
pub mod safetensors;

pub use error::{Error, Result};
