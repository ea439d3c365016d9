//! qgemm's kernels: a folder for each family, and a file for each kernel.
//!
//! Two modules serve them all: [`layout`] knows where a block of weights lies in memory, and
//! [`format`](mod@format) how to turn its bits into signed bytes and scales.
//!
//! This crate is the inside of `qgemm`, and changes with it. Programs should call that library.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]
// Arrays here are registers: an index shared by several of them reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

pub mod activation;
pub mod format;
pub mod layout;
pub mod problem;

#[cfg(feature = "limit")]
pub mod limit;
#[cfg(feature = "matmul")]
pub mod matmul;
#[cfg(feature = "quant")]
pub mod quant;
#[cfg(feature = "rowwise")]
pub mod rowwise;
#[cfg(feature = "sgemm")]
pub mod sgemm;
#[cfg(feature = "tensor")]
pub mod tensor;

#[doc(hidden)]
pub use compat;

simt::include_ptx!();
