//! `y[M, N] = x[M, K] · w[N, K]ᵀ`: each output is a *token* (a row of `x`) dotted with a *row* of `w`.
//!
//! A matmul is made of four parts:
//!
//! | Part | Does |
//! |---|---|
//! | [`prologue`] | Brings the activations into the form that the instruction takes. |
//! | mainloop | Walks along K, and multiplies. There is a folder for each instruction: [`dp4a`], [`mma`], [`wgmma`] and [`float`]. Two of them share the loop in [`gemv`]. |
//! | [`epilogue`] | Adds the bias, applies the activation, the gate and the residual, and stores. |
//! | [`schedule`] | Says which tile a thread block takes next. |

pub mod dp4a;
pub mod epilogue;
pub mod float;
pub mod fusion;
#[cfg(any(feature = "dp4a", feature = "mma"))]
pub mod gemv;
#[cfg(feature = "mma")]
pub mod mma;
pub mod prologue;
#[cfg(any(feature = "dp4a", feature = "mma"))]
mod register_budget;
pub mod schedule;
pub mod slot;
pub mod upcoming;
#[cfg(feature = "wgmma")]
pub mod wgmma;

/// The tokens of one fragment. Tensor cores take the weights on their side of 16 and the tokens on their
/// side of 8, where even a few waste little.
pub const FRAGMENT_TOKENS: u32 = 8;
