//! qgemm's operators for C, on the caller's memory and stream.
//!
//! `include/qgemm.h` is written from the declarations here, and is their documentation.

#[macro_use]
mod declare;

mod blocks;
mod call;
#[cfg(test)]
mod header;
mod operators;
#[cfg(test)]
mod tests;
mod types;
