//! The spare lanes bring zeros.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Adds up each row of at most 32 `columns`. Launch a block of one warp for each.
#[kernel]
pub fn warp_sum(x: Global<f32>, sums: GlobalMut<f32>, columns: u32) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let sum = warp::sum(if lane < columns { x.load(row * columns + lane) } else { 0.0 });
    if lane == 0 {
        sums.store(row, sum);
    }
}
