//! Add two arrays again, but with at most two blocks, however large `count` is. Use at least 256 threads in
//! all, so each thread has to take several values.

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn grid_stride(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
