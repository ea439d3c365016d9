//! Q4_0 is the special case `m = −8 · d_w`, and its formula follows from this one.
//!
//! For 32 weights there are only four operations on floats, and the rest is exact arithmetic on small
//! integers. The next chapter makes that part four times cheaper.

use compat::{BlockQ4_1, BlockQ8_1};
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `y[row]` is the dot product of `x` with that row of `w`. Each has so many `blocks`. It is launched as a
/// thread block of one warp for each row.
#[kernel]
pub fn compensate(x: Global<BlockQ8_1>, w: Global<BlockQ4_1>, y: GlobalMut<f32>, blocks: u32) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let mut share = 0.0;
    for index in (lane..blocks).step_by(warp::SIZE as usize) {
        let (a, weights) = (x.load(index), w.load(row * blocks + index));
        let mut products = 0;
        for j in 0..16 {
            products += i32::from(weights.qs[j] & 0xF) * i32::from(a.qs[j]);
            products += i32::from(weights.qs[j] >> 4) * i32::from(a.qs[j + 16]);
        }
        let [d_w, m, d_a, s_a] = [weights.d, weights.m, a.d, a.s].map(f16_to_f32);
        share += d_w * d_a * products as f32 + m * s_a;
    }
    let sum = warp::sum(share);
    if lane == 0 {
        y.store(row, sum);
    }
}
