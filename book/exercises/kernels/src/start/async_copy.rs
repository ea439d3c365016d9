//! Start from your `swizzle`, and make its copies asynchronous. While a step is multiplied, a later one
//! must be on its way. One barrier for each step must do.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, async_copy, dynamic_shared, kernel, thread, warp};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel(tier = Sm80)]
pub fn async_copy(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
