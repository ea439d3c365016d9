//! Add two arrays once more, with a quarter of the requests: load and store 16 bytes at a time. `count`
//! need not be a multiple of four, and reading past its end is a fault.

use core::array::from_fn;

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn wide_loads(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
