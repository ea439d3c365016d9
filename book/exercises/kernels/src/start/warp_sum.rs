//! A shuffle needs every lane of the warp, even those that have nothing to add.
//!
//! Mend this for rows that are shorter than a warp.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Adds up each row of at most 32 `columns`. Launch a block of one warp for each.
#[kernel]
pub fn warp_sum(x: Global<f32>, sums: GlobalMut<f32>, columns: u32) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    if lane >= columns {
        return;
    }
    let sum = warp::sum(x.load(row * columns + lane));
    if lane == 0 {
        sums.store(row, sum);
    }
}
