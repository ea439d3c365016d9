//! On a CPU, walking down a column is the classic way to defeat the cache. Here it is perfectly coalesced,
//! because 32 lanes walk down 32 neighbouring columns together.
//!
//! Adding up *rows* with a thread for each is the slow case on a GPU. Chapter 5 deals with that.

use simt::{Global, GlobalMut, kernel, thread};

/// `sums[column]` is the sum of that column of `x[rows, columns]`.
#[kernel]
pub fn column_sums(x: Global<f32>, sums: GlobalMut<f32>, rows: u32, columns: u32) {
    let column = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    if column < columns {
        let mut sum = 0.0;
        for row in 0..rows {
            sum += x.load(row * columns + column);
        }
        sums.store(column, sum);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(columns.div_ceil(128), 128)
}
