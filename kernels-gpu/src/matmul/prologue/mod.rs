//! What happens to activations before they are multiplied.
//!
//! For up to four tokens a GEMV does it in registers, since each warp keeps its activations for many rows: it
//! [`quantize`]s them for integer dot products, or narrows them with a [`scaling`]. Up to 16 are [`staged`] in shared
//! memory. Either way a [`norm`] can come first. A GEMM has it done once, by the [`pack`] kernel that runs before it.

mod activations;
#[cfg(feature = "matmul")]
pub mod arrange;
pub mod norm;
#[cfg(feature = "matmul")]
pub mod pack;
pub mod packed;
pub mod quantize;
pub mod scaling;
#[cfg(feature = "mma")]
pub mod staged;
pub mod tokens;

pub use activations::Activations;
