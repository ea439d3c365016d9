//! The kernels to complete or mend. Each file says what to do.

// What a finished kernel will need is here already.
#![allow(unused)]

pub mod argmax;
pub mod asymmetric;
pub mod async_copy;
pub mod coalesce;
pub mod compensate;
pub mod dequantize;
pub mod double_buffer;
pub mod dp4a;
pub mod gemm;
pub mod hello;
pub mod layer_norm;
pub mod mma;
pub mod online_softmax;
pub mod register_tile;
pub mod reverse;
pub mod rope;
pub mod strides;
pub mod swiglu;
pub mod swizzle;
pub mod symmetric;
pub mod tiles;
pub mod tma;
pub mod transpose;
pub mod unpack;
pub mod vector_add;
pub mod warp_sum;
pub mod wide_loads;
