//! The launch rounds up, so that no value is left out, and the kernel tests its index, so that the spare
//! threads touch nothing. You will write this pair again and again.
//!
//! Any multiple of 32 from 128 to 512 would be as good a size for the block. Other sizes leave lanes of the
//! last warp unused.

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn vector_add(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    let i = thread::index_1d();
    if i < count as usize {
        c.store(i, a.load(i) + b.load(i));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(count.div_ceil(256), 256)
}
