//! `softmax(scale · q·Kᵀ + mask) · V` for each query, without ever storing the scores.
//!
//! Every kernel goes through the keys once, with the running [`softmax`]:
//!
//! | Kernel | Its idea |
//! |---|---|
//! | [`plain`] | A warp takes one query, and one key at a time. |
//! | [`flash`] | A block takes 128 queries and a tile of keys at a time, which makes two matmuls for tensor cores. |
//! | [`flash_wgmma`] | The same, with Hopper's instruction for the two matmuls. |
//! | [`split_kv`] | With too few queries to fill the card, blocks share out the keys instead. |
//!
//! The last three are made of the same parts: [`rows`] says which queries a block has, [`walk`] brings
//! it the keys that they see, and a [`tile`] of those is what it multiplies.

pub mod flash;
pub mod flash_wgmma;
pub mod plain;
mod problem;
pub mod rows;
pub mod softmax;
pub mod split_kv;
pub mod tile;
pub mod walk;

pub use problem::{Operand, Problem, Query};

/// The warps of a block, in every kernel.
pub const WARPS: u32 = 4;
/// The threads of a block.
pub const THREADS: u32 = WARPS * simt::warp::SIZE;
