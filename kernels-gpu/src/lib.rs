//! qgemm's kernels.
//!
//! | Folder | Holds |
//! |---|---|
//! | [`formats`] | How each format's blocks decode, and where they lie in memory. |
//! | [`matmul`] | Prologues, mainloops, epilogues and schedules. |
//! | [`attention`] | The mainloops, and the sources of keys and values that they read. |
//! | [`experts`] | What the kernels of a mixture of experts share, and where they are. |
//! | [`recurrent`] | The short convolution, and the scans. |
//! | [`rowwise`] | Norms, softmax, RoPE, elementwise ops, sums, sorting, and rows by index. |
//! | [`convert`] | Quantizing, dequantizing and repacking. |
//! | [`course`] | The kernels that exist only to be read. |
//!
//! This crate is the inside of `qgemm`, and changes with it. Programs should call that library.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]
// Arrays here are registers: an index shared by several of them reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

pub mod activation;
pub mod bad_index;
pub mod divisor;
pub mod experts;
pub mod formats;
pub mod rotation;

// Each feature is a family of kernels, which is compiled to a PTX module of its own.
#[cfg(feature = "attention")]
pub mod attention;
#[cfg(feature = "convert")]
pub mod convert;
#[cfg(feature = "course")]
pub mod course;
#[cfg(feature = "matmul-parts")]
pub mod matmul;
#[cfg(feature = "recurrent")]
pub mod recurrent;
#[cfg(feature = "rowwise")]
pub mod rowwise;

simt::include_ptx!();

/// The path under `src` and the text of each file of this crate.
#[cfg(not(target_os = "cuda"))]
pub static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
