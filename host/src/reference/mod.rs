//! Every op as plain Rust on rayon: the oracle that kernels are checked against, and what the `cpu`
//! device runs. It works on packed host slices, whose bytes need no alignment. The ops that have no
//! function here are reached through that device.

mod accuracy;
mod activation;
mod attention;
mod matmul;
mod quant;
pub(crate) mod rowwise;

pub use accuracy::Accuracy;
pub use activation::activate;
pub(crate) use attention::attention;
pub use matmul::matmul;
pub use quant::{dequantize, narrow, quantize};
