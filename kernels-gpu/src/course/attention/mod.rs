//! `softmax(q·Kᵀ / 8) · V` for one head of 64 channels, in which every query sees every key, as a ladder.
//!
//! | Kernel | Idea |
//! |---|---|
//! | [`by_warp::attention_passes`] | A warp takes a query, and goes through the keys twice. |
//! | [`by_warp::attention_online`] | The online softmax needs only one pass. |
//! | [`tiled`] | A block's queries share each tile of keys and values. |
//! | [`mma`] | Scores and outputs are two matmuls on tensor cores. |
//! | [`overlapped`] | A tile's softmax is done while Hopper's tensor cores multiply. |
//!
//! The top rung is `attention::flash_pingpong`, and before Hopper `attention::flash`.

pub mod by_warp;
pub mod mma;
pub mod overlapped;
pub mod tiled;

// ANCHOR: sizes
/// The channels of a query, a key or a value.
pub const CHANNELS: u32 = 64;
/// One over the square root of that.
const SCALE: f32 = 0.125;
/// The threads of a block, in every kernel.
pub const THREADS: u32 = 128;
// ANCHOR_END: sizes
