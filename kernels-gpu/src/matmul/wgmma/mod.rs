//! Mainloops on Hopper's `wgmma`.
//!
//! | Kernel | For |
//! |---|---|
//! | [`gemm`] | Any weights: warps decode them into registers. |
//! | [`float`] | Many tokens and 16-bit weights, which tensor cores read straight from shared memory. |
//!
//! Both are fed through the same [`rings`].

pub mod float;
pub mod gemm;
pub mod rings;
