//! This is a *grid-stride loop*. It is right for any launch, even one thread, so the launch can be chosen
//! to suit the card instead of the data.
//!
//! Giving each thread one stretch of neighbouring values would be right too. The next chapter shows why it
//! is slower.

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn grid_stride(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    let threads = thread::grid_dim_x() * thread::block_dim_x();
    for i in (thread::index_1d()..count as usize).step_by(threads as usize) {
        c.store(i, a.load(i) + b.load(i));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(count.div_ceil(256).min(2), 256)
}
