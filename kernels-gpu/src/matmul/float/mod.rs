//! Mainloops on f32 multiply-adds.

pub mod operands;
#[cfg(feature = "matmul")]
pub mod sgemm_pipelined;
#[cfg(feature = "matmul")]
pub mod step4;
#[cfg(feature = "matmul")]
pub mod warp_per_row;
