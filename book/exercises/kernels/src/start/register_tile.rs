//! Compute the same product with at most one load from shared memory for each two multiply-adds. Give each
//! thread a square of outputs.

use core::array::from_fn;

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn register_tile(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
