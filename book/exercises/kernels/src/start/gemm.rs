//! Multiply two matrices, with a thread for each output. Here `w` is stored the other way round from the
//! book's: it has K rows of N values. Arrange the threads so that the loads are coalesced.

use simt::{Global, GlobalMut, fma, kernel, thread};

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn gemm(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
