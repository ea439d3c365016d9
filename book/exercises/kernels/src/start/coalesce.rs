//! Multiply one token with a matrix that is stored as the book's is, in N rows of K weights. Waste no
//! sector of the weights.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

/// `y[row] = Σ x[column] · w[row, column]`, for `w[n, k]`.
#[kernel]
pub fn coalesce(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
