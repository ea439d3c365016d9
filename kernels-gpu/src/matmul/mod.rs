//! `y[M, N] = x[M, K] · w[N, K]ᵀ`: each output is a *token* (a row of `x`) dotted with a *row* of `w`.
//!
//! | Kernel | Weights | Idea |
//! |---|---|---|
//! | [`plain`] | quantized | A thread per output, written as the formula reads. |
//! | [`gemv_dp4a`] | quantized | Few tokens: read each weight once, at the speed of memory. |
//! | [`gemm_dp4a`] | quantized | Many tokens: reuse tiles of both operands from shared memory. |
//! | [`float`] | f32, f16, bf16 | A warp per row. |
//!
//! Where a kernel needs it, [`arrange`] comes before and [`finish`] after.

mod activations;
pub mod arrange;
mod dot;
pub mod finish;
pub mod float;
pub mod gemm_dp4a;
pub mod gemv_dp4a;
pub mod plain;
