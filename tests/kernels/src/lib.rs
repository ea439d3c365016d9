//! A kernel for each of `simt`'s primitives. The suite runs them on the simulator and the GPU against
//! the same known values, which is what keeps the simulator honest.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]

#[cfg(feature = "atomics")]
pub mod atomics;
#[cfg(feature = "primitives")]
pub mod primitives;
#[cfg(feature = "printing")]
pub mod printing;
#[cfg(feature = "tensor_cores")]
pub mod tensor_cores;

simt::include_ptx!();
