//! Mainloops on the integer dot products, `dp4a` and `dp2a`, which every card has.

pub mod dot;
#[cfg(feature = "dp4a")]
pub mod gemv;
