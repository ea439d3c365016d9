//! Seven steps from packed nibbles to Marlin, for [4-bit weights](crate::formats::marlin) and f16 activations.
//!
//! | Step | Adds |
//! |---|---|
//! | [`step1`] | Eight weights in a word, and back to f16s. |
//! | [`step2`] | Multiplying straight from the words: a thread per output. |
//! | [`step3`] | Wide loads, with neighbouring lanes at neighbouring addresses. |
//! | [`step4`](crate::matmul::float::step4) | Whole warps on a row, shuffles, and activations in shared memory. |
//! | [`step5`] | Warps that only load, beside warps that only multiply. |
//! | [`step6`] | Weights stored in the order in which a warp uses them. |
//! | [`step7`](crate::matmul::mma::step7) | Tensor cores, an asynchronous pipeline, and stripes. |
//!
//! In all of them `k` is whole blocks of 128, tokens are aligned to 16 bytes, and sums are f32s. Steps 2
//! to 6 multiply one token, and the grid's y axis repeats them for the others.

mod double_buffer;
pub mod step1;
pub mod step2;
pub mod step3;
pub mod step5;
pub mod step6;
