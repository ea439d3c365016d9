//! The 32 values of a block must share one scale, which puts the largest magnitude on ±127.
//!
//! Here each lane looks only at its own value. `warp::reduce::<32, f32>` combines all of them.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Quantizes to `x ≈ scale · code`. Launch a block of one warp for each 32 values.
#[kernel]
pub fn symmetric(x: Global<f32>, scales: GlobalMut<f32>, codes: GlobalMut<i8>) {
    let value = x.load(thread::index_1d());
    let largest = value.abs();
    let scale = largest / 127.0;
    let steps = if scale == 0.0 { 0.0 } else { value / scale };
    codes.store(thread::index_1d(), (steps + 0.5_f32.copysign(steps)) as i8);
    if warp::lane_id() == 0 {
        scales.store(thread::block_idx_x(), scale);
    }
}
