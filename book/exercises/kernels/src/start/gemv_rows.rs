//! Compute the product of `gemv-vectors` with half the requests, by loading each activation once for
//! four rows. N need not be a multiple of anything.

use core::array::from_fn;

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, kernel, thread, warp};

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 128.
#[kernel]
pub fn gemv_rows(
    x: Global<f16>,
    words: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
