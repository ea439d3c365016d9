//! This is chapter 5's reduction, with a multiplication in front of it. With one token no weight is used
//! twice, so a kernel that reads them all at the speed of memory can't be beaten, and this one comes close.
//!
//! What is left to gain is in the bytes themselves, which is why chapter 12 makes them fewer.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

/// `y[row] = Σ x[column] · w[row, column]`, for `w[n, k]`.
#[kernel]
pub fn coalesce(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, n: u32, k: u32) {
    let (row, lane) = (thread::index_1d() as u32 / warp::SIZE, warp::lane_id());
    if row >= n {
        return;
    }
    let mut share = 0.0;
    for column in (lane..k).step_by(warp::SIZE as usize) {
        share = fma(x.load(column), w.load(row * k + column), share);
    }
    let sum = warp::sum(share);
    if lane == 0 {
        y.store(row, sum);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(n.div_ceil(4), 4 * warp::SIZE)
}
