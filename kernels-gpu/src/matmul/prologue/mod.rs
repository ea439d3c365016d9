//! What happens to activations before they are multiplied.
//!
//! A GEMV does it in registers, since each warp keeps its activations for many rows: it [`quantize`]s
//! them for integer dot products, or narrows them with a [`scaling`]. A GEMM has it done once, by the
//! [`pack`] kernel that runs before it.

mod activations;
#[cfg(feature = "matmul")]
pub mod arrange;
#[cfg(feature = "matmul")]
pub mod pack;
pub mod packed;
pub mod quantize;
pub mod scaling;

pub use activations::Activations;
