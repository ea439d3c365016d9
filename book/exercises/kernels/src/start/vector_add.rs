//! Add two arrays, with a thread for each value. Write the launch too, with blocks of whole warps: `count`
//! can be anything from 1 to many times what one block holds.

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn vector_add(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
