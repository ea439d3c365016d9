//! The ops that work on each row by itself: all that lies between a model's matmuls, but attention.
//!
//! They do little arithmetic for each byte, so their speed is that of memory. All follow one
//! [`partition`]: a group of threads takes a row, and each thread 16 *items* of it, which it fetches at
//! once, works on as f32s in registers, and stores at once.
//!
//! A kernel has an instance for each kind of [`access`]. Everything else is told at launch, since a
//! branch that all threads take alike costs little once for 16 values.
//!
//! The rarer ops, in [`functions`] and [`rearrange`], are simpler: a thread owns one value.
//!
//! Every kernel here may overlap the one before.

pub mod access;
pub mod claims;
pub mod decode;
pub mod encode;
pub mod experts;
pub mod f8_rows;
pub mod functions;
pub mod indices;
pub mod map;
mod moments;
pub mod norm;
pub mod operand;
pub mod partition;
pub mod rearrange;
pub mod rope;
pub mod rows;
pub mod scattered;
pub mod softmax;
pub mod sort;
pub mod totals;
