//! Add up each column of a matrix. No sector may be read twice, so the lanes of a warp must use every byte
//! that they fetch.

use simt::{Global, GlobalMut, kernel, thread};

/// `sums[column]` is the sum of that column of `x[rows, columns]`.
#[kernel]
pub fn column_sums(x: Global<f32>, sums: GlobalMut<f32>, rows: u32, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
