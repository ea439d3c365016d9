//! Both operands run along K, so a dot product walks along one line of each.

use simt::{Global, GlobalMut, fma, kernel, thread};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Launch a thread for each row along x, and each token along y.
#[kernel]
pub fn gemm(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let row = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let token = thread::block_idx_y() * thread::block_dim_y() + thread::thread_idx_y();
    if token >= m || row >= n {
        return;
    }
    let mut sum = 0.0;
    for column in 0..k {
        sum = fma(x.load(token * k + column), w.load(row * k + column), sum);
    }
    y.store(token * n + row, sum);
}
