//! The tutorial's exercises. Edit a file in [`start`], and run `cargo run -p exercises -- NAME`.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]
// Arrays here are registers: an index shared by several of them reads better than zipped iterators.
#![allow(clippy::needless_range_loop)]

#[cfg(feature = "solution")]
pub mod solution;
#[cfg(feature = "start")]
pub mod start;

simt::include_ptx!();
