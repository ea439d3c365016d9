//! Find the same dot products with a single barrier. Each row still has a block of at least 128 threads.
//! Write the shuffles yourself this once, instead of calling `warp::sum`.

use simt::{Global, GlobalMut, kernel, shared_array, thread, warp};

/// `dots[row] = Σ a[row, column] · b[row, column]`.
#[kernel]
pub fn warp_sum(a: Global<f32>, b: Global<f32>, dots: GlobalMut<f32>, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
