//! `y[M, N] = x[M, K] · w[N, K]ᵀ` on tensor cores, from f16s to f32s, as a ladder. K is a multiple of 64.
//!
//! | Kernel | Idea |
//! |---|---|
//! | [`fragments`] | `mma`, on fragments that come straight from global memory. |
//! | [`mma`] | A block shares swizzled tiles, and `ldmatrix` makes fragments of them. |
//! | [`pipelined`] | `cp.async` copies two steps ahead. |
//! | [`wgmma`] | Hopper's tensor cores read the weights where they lie. |
//! | [`tma`] | One thread has TMA make the copies. |
//! | [`producer`] | That thread gets a warp of its own, and no warp waits for all the others. |
//! | [`persistent`] | A block takes tile after tile, so the copies never stop. |
//! | [`cluster`] | Two blocks share each read of their weights. |
//!
//! All have the same [`tile`], so that each differs from the one before in its idea alone. The top rungs are
//! in `matmul::wgmma`.

pub mod cluster;
pub mod fragments;
pub mod mma;
pub mod persistent;
pub mod pipelined;
pub mod producer;
pub mod stage;
pub mod tile;
pub mod tma;
pub mod wgmma;
