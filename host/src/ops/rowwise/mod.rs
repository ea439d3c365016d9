//! The ops that work on each row by itself. A file has a family's checks, and its two ways to run.

mod arguments;
mod checks;
mod copy;
mod cpu;
mod indices;
mod map;
mod norm;
mod rope;
mod rows;
mod softmax;

pub use norm::Norm;
pub use rope::Rope;
pub use softmax::Softmax;
