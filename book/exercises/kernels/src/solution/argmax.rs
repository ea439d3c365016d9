//! A reduction works for any operation whose order doesn't matter. "The larger value, and on a tie the
//! earlier place" is one such, and two plain reductions compute it.
//!
//! The strict `>` keeps a lane's first candidate on a tie, and the `min` does the same between lanes.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `places[row]` is the column of that row's largest value. It is launched as a block of one warp for each row.
#[kernel]
pub fn argmax(x: Global<f32>, places: GlobalMut<u32>, columns: u32) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let (mut best, mut place) = (f32::NEG_INFINITY, lane);
    for column in (lane..columns).step_by(warp::SIZE as usize) {
        let value = x.load(row * columns + column);
        if value > best {
            (best, place) = (value, column);
        }
    }
    let is_best = best == warp::reduce::<32, f32>(best, f32::max);
    let place = warp::reduce::<32, u32>(if is_best { place } else { u32::MAX }, u32::min);
    if lane == 0 {
        places.store(row, place);
    }
}
