//! Transpose a matrix of any shape. Keep the tile of 32 by 32, but give it a block of at most 256 threads.
//! Both the reads and the writes must be coalesced, and shared memory must have no bank conflicts.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

/// `y[column, row] = x[row, column]`, where `x` has so many `rows` and `columns`.
#[kernel]
pub fn transpose(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32, columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
