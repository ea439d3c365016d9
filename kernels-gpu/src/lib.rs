//! qgemm's kernels: a folder for each family, and a file for each kernel.
//!
//! The files beside this one serve several families. Above all, [`layout`] knows where a block of
//! weights lies in memory, and [`format`](mod@format) how to turn its bits into signed bytes and scales.
//!
//! This crate is the inside of `qgemm`, and changes with it. Programs should call that library.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]
// Arrays here are registers: an index shared by several of them reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

pub mod activation;
pub mod format;
pub mod kind;
pub mod layout;
pub mod marlin;
pub mod output;
pub mod patch;
pub mod problem;
pub mod stray;

#[cfg(feature = "attention")]
pub mod attention;
#[cfg(feature = "ladder")]
pub mod ladder;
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
#[cfg(any(feature = "tensor", feature = "ladder"))]
pub mod tensor;

/// The types that the lists of formats name.
#[doc(hidden)]
pub mod listed {
    pub use compat::*;

    pub type Marlin32 = crate::marlin::Interleaved<32>;
    pub type Marlin64 = crate::marlin::Interleaved<64>;
    pub type Marlin128 = crate::marlin::Interleaved<128>;
}

simt::include_ptx!();

/// The path under `src` and the text of each file of this crate.
#[cfg(not(target_os = "cuda"))]
pub static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
