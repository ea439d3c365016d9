//! The values here lie around 10. A symmetric code would spend most of its range on numbers that never
//! occur, and its steps would be about five times as large.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `x[i] ≈ minimums[i / 32] + scales[i / 32] · codes[i]`. It is launched as a thread block of one warp for
/// each 32 values.
#[kernel]
pub fn asymmetric(
    x: Global<f32>,
    scales: GlobalMut<f32>,
    minimums: GlobalMut<f32>,
    codes: GlobalMut<u8>,
) {
    let value = x.load(thread::index_1d());
    let most = warp::reduce::<32, f32>(value, f32::max);
    let least = warp::reduce::<32, f32>(value, f32::min);
    let scale = (most - least) / 15.0;
    let steps = if scale == 0.0 { 0.0 } else { (value - least) / scale };
    codes.store(thread::index_1d(), (steps + 0.5) as u8);
    if warp::lane_id() == 0 {
        scales.store(thread::block_idx_x(), scale);
        minimums.store(thread::block_idx_x(), least);
    }
}
