//! Compute the product of `gemm` again, through tiles in shared memory of at least 16 by 16. No extent need
//! be a multiple of the tile's, and there must be no bank conflicts. Work out whether you need padding
//! before you add any.

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn tiles(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
