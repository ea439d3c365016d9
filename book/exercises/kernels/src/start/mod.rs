//! The kernels to write. Each file says what to do.

// What a finished kernel may need is imported already.
#![allow(unused)]

pub mod add_bias;
pub mod argmax;
pub mod asymmetric;
pub mod async_copy;
pub mod attention;
pub mod cluster;
pub mod coalesce;
pub mod column_sums;
pub mod compensate;
pub mod dequantize;
pub mod double_buffer;
pub mod dp4a;
pub mod experts;
pub mod fast_gemv;
pub mod flash;
pub mod flash_tiles;
pub mod fused_norm;
pub mod gemm;
pub mod gemv_rows;
pub mod gemv_vectors;
pub mod gemv_words;
pub mod grid_stride;
pub mod hello;
pub mod layer_norm;
pub mod mma;
pub mod online_attention;
pub mod online_softmax;
pub mod overlap;
pub mod persistent;
pub mod producer;
pub mod register_tile;
pub mod reverse;
pub mod rms_norm;
pub mod rope;
pub mod softmax;
pub mod split_k;
pub mod stencil;
pub mod strides;
pub mod strips;
pub mod swiglu;
pub mod swizzle;
pub mod symmetric;
pub mod tiles;
pub mod tma;
pub mod top_k;
pub mod transpose;
pub mod tree_sum;
pub mod unpack;
pub mod vector_add;
pub mod warp_sum;
pub mod wgmma;
pub mod wide_loads;
