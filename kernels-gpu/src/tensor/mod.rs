//! `y = x · wᵀ` on tensor cores, for [tiled](crate::layout::Tiled) weights of every format.
//!
//! Tensor cores take 16-bit floats. So weights are [decoded](decode) in registers, just before they are
//! multiplied, and stand on the instruction's 16-row side, where even a few tokens waste little.
//! One matmul is up to three launches, each overlapping the one before:
//!
//! | Kernel | Does |
//! |---|---|
//! | [`pack`] | Narrows the activations, and lays them out exactly as shared memory wants them. |
//! | [`gemm_mma`] or [`gemm_wgmma`] | Multiplies tiles, as dealt out by a [`Schedule`]. |
//! | [`reduce`] | Adds up the tiles that the schedule split between blocks. |

pub mod decode;
pub mod gemm_mma;
pub mod gemm_wgmma;
mod output;
pub mod pack;
pub mod reduce;
mod schedule;

pub use schedule::Schedule;
use simt::tensor::TILE_COLUMNS;

/// The values along K that are decoded and multiplied at a time: two slices.
pub const CHUNK: u32 = TILE_COLUMNS;
/// The tokens of one accumulator.
pub const OCTET: u32 = 8;
