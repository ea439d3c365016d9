//! Compute the product of `mma` through swizzled tiles in shared memory, of at least 64 tokens by 64 rows.
//! Make the fragments with `ldmatrix`, and have no bank conflicts. Just that size, with four warps, is the
//! best start for the later exercises.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel]
pub fn swizzle(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
