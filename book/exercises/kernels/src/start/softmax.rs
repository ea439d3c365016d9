//! Compute the softmax of each row, with a *warp* for each row and four rows in a block. Some rows are far
//! above zero and some far below, so their exponentials overflow or vanish. Read a row at most three times.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[row] = softmax(x[row])`.
#[kernel]
pub fn softmax(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
