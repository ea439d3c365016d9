//! A warp is exactly as wide as a block of values, so the loads and the stores are coalesced, and five
//! shuffles are all the cooperation that it takes. A kernel can afford to do this to its activations each
//! time that it runs.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `x[i] ≈ scales[i / 32] · codes[i]`. It is launched as a thread block of one warp for each 32 values.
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
