//! Both coordinates need their own test. Testing only the final index would let a thread that is past the
//! end of one row write to the start of the next, which is a race with that value's own thread.
//!
//! The columns go along x because threads that are neighbours in x are in one warp, and values that are
//! neighbours in a row are neighbours in memory.

use simt::{Global, GlobalMut, kernel, thread};

/// `y[row, column] = x[row, column] + bias[column]`. Both matrices are stored row after row.
#[kernel]
pub fn add_bias(x: Global<f32>, bias: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    let column = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let row = thread::block_idx_y() * thread::block_dim_y() + thread::thread_idx_y();
    if row < rows && column < columns {
        let i = row * columns + column;
        y.store(i, x.load(i) + bias.load(column));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32, columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((columns.div_ceil(32), rows.div_ceil(8)), (32, 8))
}
