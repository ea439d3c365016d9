//! Add a vector to each row of a matrix, with a thread for each value. Use a grid and blocks of two
//! dimensions. Neither extent need be a multiple of anything.

use simt::{Global, GlobalMut, kernel, thread};

/// `y[row, column] = x[row, column] + bias[column]`. Both matrices are stored row after row.
#[kernel]
pub fn add_bias(x: Global<f32>, bias: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32, columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
