//! Mainloops on Hopper's `wgmma`.
//!
//! | Kernel | For |
//! |---|---|
//! | [`gemm`] | Any weights: warps decode them into registers. |
//! | [`float`] | Many tokens and 16-bit weights, which tensor cores read straight from shared memory. |
//!
//! The first is fed through two [`rings`], and both get their [`tokens`] in the same way.

pub mod float;
pub mod gemm;
pub mod rings;
pub mod tokens;
