//! `y[M, N] = x[M, K] · w[N, K]ᵀ` with everything in f32, as a ladder: each rung adds one idea.
//!
//! | Kernel | Idea | Multiply-adds for each value read from global memory |
//! |---|---|---|
//! | [`naive`] | A thread per output. | ½ |
//! | [`coalesced`] | Neighbouring lanes read neighbouring addresses. | ½ |
//! | [`tiled`] | A block shares tiles of both operands. | 16 |
//! | [`strips`] | A thread keeps a strip of outputs in registers. | 32 |
//! | [`registers`] | A thread keeps a tile of outputs in registers. | 64 |
//! | [`pipelined`](crate::matmul::float::sgemm_pipelined) | Load 16 bytes at a time, and a step ahead. | 64 |
//!
//! All take any sizes and strides, and rows that are aligned to only four bytes.

pub mod coalesced;
pub mod naive;
pub mod registers;
pub mod strips;
pub mod tiled;
