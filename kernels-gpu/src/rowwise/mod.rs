//! The ops that work on each row by itself: all that lies between a model's matmuls, but attention.
//!
//! They do little arithmetic for each byte, so their speed is that of memory. All follow one [`plan`]:
//! a *team* of threads takes a row, and each thread a *share* of 16 values, which it fetches at once,
//! works on as f32s in registers, and stores at once.
//!
//! Types are told at launch, since a branch that all threads take alike costs little once for 16
//! values. Instances differ only in `N`, the values in one access: 8 where every operand is aligned to
//! 16 bytes, and otherwise 1.
//!
//! Every kernel here may overlap the one before.

pub mod decode;
pub mod map;
pub mod norm;
pub mod operand;
pub mod plan;
pub mod rearrange;
pub mod rope;
pub mod rows;
pub mod softmax;
