//! GPU kernels for LLM inference, written in Rust and byte-compatible with llama.cpp.
//!
//! Open a [`Device`], put [`Weight`]s and [`Tensor`]s on it, and call its ops. The same calls run on
//! a GPU, on a simulator of one, and on a plain CPU [`reference`](mod@reference).
//!
//! ```
//! use qgemm::{DType, Device, Weight};
//!
//! let device = Device::from_env()?;
//!
//! // Two rows of weights, quantized to 4 bits on the device.
//! let floats = device.upload(&[[1.0_f32; 64], [-0.5; 64]].concat(), &[2, 64])?;
//! let mut blocks = device.zeros(DType::Q4_0, &[2, 64])?;
//! device.quantize(&floats, &mut blocks)?;
//! let w = Weight::raw(blocks)?;
//!
//! // y[M, N] = x[M, K] · w[N, K]ᵀ
//! let x = device.upload(&[0.25_f32; 64], &[1, 64])?;
//! let mut y = device.zeros(DType::F32, &[1, 2])?;
//! device.matmul(&x, &w, &mut y)?;
//! approx::assert_relative_eq!(y.to_vec::<f32>()?[..], [16.0, -8.0], max_relative = 1e-6);
//! # Ok::<(), qgemm::Error>(())
//! ```
//!
//! Weights from a file go through [`gguf::Gguf`] and [`Device::upload_weight`], or through
//! [`marlin`] if they are GPTQ's.

mod activation;
mod device;
mod error;
mod extent;
mod formats;
mod function;
pub mod marlin;
mod names;
pub mod op_graph;
mod ops;
pub mod reference;
mod tensor;
mod weight;

/// The blocks that quantized tensors are made of, and the traits that describe them.
pub mod blocks {
    pub use compat::{
        Block, BlockIQ1M, BlockIQ1S, BlockIQ2S, BlockIQ2XS, BlockIQ2XXS, BlockIQ3S, BlockIQ3XXS,
        BlockIQ4NL, BlockIQ4XS, BlockMXFP4, BlockNVFP4, BlockQ1_0, BlockQ2_0, BlockQ2K, BlockQ3K,
        BlockQ4_0, BlockQ4_1, BlockQ4K, BlockQ5_0, BlockQ5_1, BlockQ5K, BlockQ6K, BlockQ8_0,
        BlockQ8_1, BlockTQ1_0, BlockTQ2_0, F8E4M3, Quantize, Quantized,
    };
}

pub use activation::Activation;
pub use compat::{DType, bf16, f16, gguf};
pub use device::{Device, Graph};
pub use error::{Error, Result, host_buffer};
pub use formats::{CACHE_TYPES, DEQUANTIZABLE_TYPES, QUANTIZABLE_TYPES, WEIGHT_TYPES};
pub use function::{Function, Operator, Order, Reduction};
pub use launch::{self, DeviceInfo, DeviceSpec, GpuInfo, Occupancy, TensorMap};
pub use ops::attention::{AttentionKernel, AttentionOptions};
pub use ops::experts::Routing;
pub use ops::matmul::{ExpertOptions, MatmulKernel, MatmulOptions};
pub use ops::recurrent::Convolution;
pub use ops::rowwise::{Norm, Rope, Softmax};
pub use reference::recurrent::Recurrence;
pub use simt;
pub use simt::Tier;
pub use tensor::Tensor;
pub use weight::{Weight, WeightFormat};
