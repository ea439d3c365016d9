//! The ops that work on each row by itself. A file has a family's checks, and its two ways to run.

pub(super) mod arguments;
mod assemble;
pub(super) mod checks;
mod copy;
pub(super) mod cpu;
mod functions;
mod indices;
mod map;
mod norm;
mod rope;
mod rows;
mod softmax;
mod sort;
mod totals;

pub use norm::Norm;
pub use rope::Rope;
pub use softmax::Softmax;
