//! `softmax(scale · q·Kᵀ + mask) · V` for each query, without ever storing the scores.
//!
//! Every kernel goes through the keys once, with the online [`softmax`], and is generic over the
//! [`source`] of its keys and values:
//!
//! | Kernel | Its idea |
//! |---|---|
//! | [`plain`] | A warp takes one query, and one key at a time. |
//! | [`flash`] | A block takes 128 queries and a tile of keys at a time, which makes two matmuls for tensor cores. |
//! | [`flash_wgmma`] | The same, with Hopper's instruction for the two matmuls. |
//! | [`flash_pingpong`] | The same with a producer, and with the softmax overlapped with both matmuls. |
//! | [`flash_panels`] | The same for heads of any size, 64 columns at a time. |
//! | [`split_kv`] | With too few queries to fill the card, blocks divide the keys among them instead. |
//!
//! All but the first are made of the same parts:
//!
//! | Part | Its job |
//! |---|---|
//! | [`rows`] | Says which queries a block, a warp and a lane have, and stores their outputs. |
//! | `queries` | Loads those as the A operand of the first matmul. |
//! | [`pipeline`] | Brings each [`tile`] of keys and values that they see into shared memory. |
//! | `mma` | Does the two matmuls on a tile with `mma`. |
//! | `mask` | Tells which tiles are hidden, and applies the mask to the scores of the others. |

/// Runs `code` with `alias` as a plain constant that equals the const parameter `size`. The shapes of
/// tiles can be computed from the former, while stable Rust allows no arithmetic on the latter in a type.
macro_rules! with_head_size {
    ($size:ident as $alias:ident => $code:expr) => {
        with_head_size!([32, 64, 72, 80, 96, 128, 256] $size as $alias => $code)
    };
    ([$($listed:literal),*] $size:ident as $alias:ident => $code:expr) => {{
        const { assert!(matches!($size, $($listed)|*), "the head size must be on this macro's list") };
        $(if const { $size == $listed } {
            const $alias: u32 = $listed;
            $code
        })else*
    }};
}

pub mod flash;
pub mod flash_panels;
pub mod flash_pingpong;
pub mod flash_wgmma;
mod mask;
mod mma;
pub mod pipeline;
pub mod plain;
mod problem;
mod queries;
pub mod rows;
pub mod softmax;
pub mod source;
pub mod split_kv;
pub mod tile;

pub use problem::{F32OrF16, Operand, Problem, Query};

/// The warps of a block, in every kernel but [`flash_pingpong`] and [`split_kv`].
pub const WARPS: u32 = 4;
/// The threads of a block.
pub const THREADS: u32 = WARPS * simt::warp::SIZE;

/// The fragments of an accumulator tile that has these `columns`. They are multiplied in pairs.
const fn fragments(columns: u32) -> usize {
    2 * steps(columns)
}

/// The steps along K of an operand tile that has these `columns`.
const fn steps(columns: u32) -> usize {
    columns.div_ceil(16) as usize
}
