//! Five shuffles bring the largest magnitude to every lane.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Quantizes to `x ≈ scale · code`. Launch a block of one warp for each 32 values.
#[kernel]
pub fn symmetric(x: Global<f32>, scales: GlobalMut<f32>, codes: GlobalMut<i8>) {
    let value = x.load(thread::index_1d());
    let largest = warp::reduce::<32, f32>(value.abs(), f32::max);
    let scale = largest / 127.0;
    let steps = if scale == 0.0 { 0.0 } else { value / scale };
    codes.store(thread::index_1d(), (steps + 0.5_f32.copysign(steps)) as i8);
    if warp::lane_id() == 0 {
        scales.store(thread::block_idx_x(), scale);
    }
}
