//! Add up each nine neighbouring values. Each value is needed by nine threads, but a block may fetch it
//! from global memory only once.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

/// `y[i] = x[i] + x[i + 1] + … + x[i + 8]`, for each `i` under `count`. `x` has `count + 8` values.
#[kernel]
pub fn stencil(x: Global<f32>, y: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
