//! `Σ (d_w·q + m) · d_a·a = d_w·d_a · Σq·a + m · s_a`.

use compat::{BlockQ4_1, BlockQ8_1};
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread};

/// The dot product of each block of `weights` with its block of `x`. Launch a thread for each.
#[kernel]
pub fn compensate(weights: Global<BlockQ4_1>, x: Global<BlockQ8_1>, y: GlobalMut<f32>) {
    let index = thread::index_1d();
    let (w, a) = (weights.load(index), x.load(index));
    let mut products = 0;
    for j in 0..16 {
        products += i32::from(w.qs[j] & 0xF) * i32::from(a.qs[j]);
        products += i32::from(w.qs[j] >> 4) * i32::from(a.qs[j + 16]);
    }
    let [d_w, m, d_a, s_a] = [w.d, w.m, a.d, a.s].map(f16_to_f32);
    y.store(index, d_w * d_a * products as f32 + m * s_a);
}
