//! qgemm's operators for C, on the caller's memory and stream.
//!
//! `cbindgen` writes `include/qgemm.h` from the declarations here, and their doc comments are its text. It
//! expands no macros, so each function is written out.

mod blocks;
mod call;
mod caller;
mod matmul;
mod operators;
mod process;
#[cfg(test)]
mod tests;
mod types;
