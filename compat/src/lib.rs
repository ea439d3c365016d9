//! ggml's data formats, byte for byte: type ids, blocks, their scalar codecs and (with the `std`
//! feature) GGUF files.
//!
//! ```
//! use qgemm_compat::{Block, BlockQ4_0, DType, Quantize};
//!
//! let values = core::array::from_fn(|i| (i % 16) as f32 - 8.0);
//! let block = BlockQ4_0::quantize(&values);
//! assert_eq!(block.value(3), -5.0);
//! assert_eq!(DType::Q4_0.bytes_for(4096), Some(2304));
//! ```
#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(target_endian = "big")]
compile_error!("blocks are read in place, and ggml's formats are little-endian");

mod block;
mod dtype;
mod fp4;
mod fp8;
#[cfg(feature = "std")]
pub mod gguf;
pub mod i_quants;
mod k_quants;
mod legacy;
mod low_bit;
mod non_linear;
mod quantize;

pub use block::{Block, Float, Quantized};
pub use dtype::{DType, UnknownDType};
pub use fp4::{BlockMXFP4, BlockNVFP4};
pub use fp8::F8E4M3;
pub use half::{bf16, f16};
pub use i_quants::{
    BlockIQ1M, BlockIQ1S, BlockIQ2S, BlockIQ2XS, BlockIQ2XXS, BlockIQ3S, BlockIQ3XXS,
};
pub use k_quants::{BlockQ2K, BlockQ3K, BlockQ4K, BlockQ5K, BlockQ6K};
pub use legacy::{BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1};
pub use low_bit::{BlockQ1_0, BlockQ2_0, BlockTQ1_0, BlockTQ2_0};
pub use non_linear::{BlockIQ4NL, BlockIQ4XS};
pub use quantize::Quantize;
