//! Compute the same product with at most five loads from shared memory for each four multiply-adds. Start
//! from your `tiles`, and give each thread several tokens.

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn strips(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
