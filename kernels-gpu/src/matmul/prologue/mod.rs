//! What happens to activations before they are multiplied.
//!
//! A GEMV does it in registers, since each warp keeps its activations for many rows. A GEMM has it done
//! once, by a kernel that runs before it.

#[cfg(feature = "matmul")]
pub mod arrange;
#[cfg(feature = "matmul")]
pub mod pack;
pub mod quantize;
pub mod scaling;

use simt::tensor::TILE_ROW_BYTES;

use crate::formats::fragments::CHUNK;

/// The bytes of one tile of packed tokens.
pub const fn tile_bytes(k: u32, tile_tokens: u32) -> usize {
    (k / CHUNK) as usize * (tile_tokens * TILE_ROW_BYTES) as usize
}
