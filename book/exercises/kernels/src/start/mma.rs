//! Multiply f16 matrices on tensor cores, with fragments that you load straight from global memory. M can
//! be anything, while N and K are multiples of 64.

use compat::f16;
use simt::tensor::Fragment;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel]
pub fn mma(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
