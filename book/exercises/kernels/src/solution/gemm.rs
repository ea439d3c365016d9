//! All lanes of a warp read the same activation, which is one sector, and 32 neighbouring weights, which
//! are four. With x and y swapped, the same loop takes 33 sectors.
//!
//! Whether a kernel is coalesced is a matter of the layout and the threads *together*. The book's naive
//! kernel has these threads and the other layout.

use simt::{Global, GlobalMut, fma, kernel, thread};

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn gemm(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let output = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let token = thread::block_idx_y() * thread::block_dim_y() + thread::thread_idx_y();
    if token >= m || output >= n {
        return;
    }
    let mut sum = 0.0;
    for i in 0..k {
        sum = fma(x.load(token * k + i), w.load(i * n + output), sum);
    }
    y.store(token * n + output, sum);
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n.div_ceil(32), m.div_ceil(8)), (32, 8))
}
