//! GGUF, llama.cpp's model file: [`Gguf`] reads it and [`Writer`] writes it.
//!
//! ```
//! use qgemm_compat::DType;
//! use qgemm_compat::gguf::{Gguf, TensorView, Value, Writer};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.gguf");
//! let blocks = [0; 2 * 3 * 18];
//! let mut writer = Writer::new();
//! writer.add_metadata("general.architecture", "llama")?;
//! writer.add_tensor(TensorView::new("output.weight", DType::Q4_0, &[2, 96], &blocks)?)?;
//! writer.write_to(std::fs::File::create(&path)?)?;
//!
//! let model = Gguf::open(&path)?;
//! assert_eq!(model.get("general.architecture").and_then(Value::as_str), Some("llama"));
//! assert_eq!(model.tensor("output.weight")?.shape(), [2, 96]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What is read, and what is written
//!
//! The format's specification and llama.cpp's loader disagree in places. The reader takes what
//! either of them allows, and the writer keeps to what both do.
//!
//! | | Read | Written |
//! |---|---|---|
//! | Version | 2 or 3, little-endian | 3 |
//! | Alignment | a power of two, or a multiple of 8 | a power of two, from 8 up |
//! | Tensor data | at any aligned offsets, but not overlapping | back to back |
//! | Tensor names | up to [`MAX_NAME_BYTES`] | up to [`MAX_WRITTEN_TENSOR_NAME_BYTES`] |
//! | Arrays of arrays | up to [`MAX_ARRAY_DEPTH`] | refused |
//!
//! # Untrusted files
//!
//! Every count and length in a header is checked against the bytes that remain before anything is
//! allocated for it, so memory use stays within a small multiple of the header's size.
//! [`MAX_METADATA_ENTRIES`], [`MAX_TENSORS`] and [`MAX_RANK`] bound the rest.
//!
//! # Other kinds of file
//!
//! A reader of another format, such as `.safetensors`, gets the same care from [`OpenFile`], which hands out
//! [`TensorView`]s of a file that may change, and from [`quoted`], which makes a file's names safe to print.

mod array;
mod cursor;
mod decode;
mod encode;
mod error;
mod file;
mod format;
mod header;
mod reader;
mod shard;
mod split;
mod strings;
mod suggest;
mod tensor;
mod value;
mod writer;

pub use array::Array;
pub use error::{Error, ErrorKind, quoted};
pub use file::OpenFile;
pub use format::{
    MAX_ARRAY_DEPTH, MAX_METADATA_ENTRIES, MAX_NAME_BYTES, MAX_RANK, MAX_TENSORS,
    MAX_WRITTEN_TENSOR_NAME_BYTES,
};
pub use reader::Gguf;
pub use strings::Strings;
pub use tensor::TensorView;
pub use value::Value;
pub use writer::Writer;

/// Real weights to experiment with: 32 rows of 1536 from one matrix of SmolLM2-135M-Instruct
/// (by Hugging Face, Apache-2.0).
///
/// The tensor `f16` has the originals. `q4_0`, `q4_1`, `q5_0`, `q5_1`, `q8_0`, `q3_k`, `q4_k`, `q5_k`,
/// `q6_k`, `iq2_s` and `mxfp4` are ggml's encodings of them. `q8_1_bytes` and `iq4_nl_bytes` are its blocks
/// of two types that can't be weights, stored as I8.
#[cfg(feature = "sample")]
pub fn sample() -> Gguf {
    Gguf::from_static(include_bytes!("../../data/smollm2-sample.gguf"))
        .expect("the embedded sample is a valid GGUF file")
}
