//! Compute the same softmax, still with a warp for each row, but read each row only twice. The rows are too
//! long for a warp's registers.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[row] = softmax(x[row])`.
#[kernel]
pub fn online_softmax(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
