//! Mainloops on the integer dot products, which every card has.

mod dot;
pub mod gemm;
pub mod gemv;
