//! Mainloops on f32 multiply-adds.
//!
//! | Kernel | Weights |
//! |---|---|
//! | [`warp_per_row`] | Plain numbers of any type and shape, and batches of them. |
//! | [`sgemm_pipelined`] | F32, for many tokens: the top rung of the [f32 ladder](crate::course::sgemm). |
//! | [`sgemm_split_k`] | F32, for few outputs. |
//! | [`step4`] | Marlin's format in its plain layout: a rung of the [4-bit ladder](crate::course::marlin). |
//! | [`wide_range`] | Quantized ones whose values don't fit in an f16. |

pub mod exact;
#[cfg(feature = "matmul")]
pub mod sgemm_pipelined;
#[cfg(feature = "matmul")]
pub mod sgemm_split_k;
#[cfg(feature = "matmul")]
pub mod step4;
#[cfg(feature = "matmul")]
pub mod warp_per_row;
#[cfg(feature = "matmul")]
pub mod wide_range;
