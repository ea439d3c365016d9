//! The result is right, but each lane reads a stretch of its own, far from its neighbour's.
//!
//! Deal the columns out so that the loads waste no sector.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

/// `y = w · x`, where `k` is a multiple of 32. Launch a block of one warp for each row.
#[kernel]
pub fn coalesce(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, k: u32) {
    let (row, lane, steps) = (thread::block_idx_x(), warp::lane_id(), k / warp::SIZE);
    let mut share = 0.0;
    for step in 0..steps {
        let column = lane * steps + step;
        share = fma(x.load(column), w.load(row * k + column), share);
    }
    let sum = warp::sum(share);
    if lane == 0 {
        y.store(row, sum);
    }
}
