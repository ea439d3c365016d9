//! The row is in registers, so a second pass over it is free.

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// Brings rows of 128 to a mean of 0 and a variance of 1. Launch a block of one warp for each.
#[kernel]
pub fn layer_norm(x: Global<f32>, y: GlobalMut<f32>, epsilon: f32) {
    let mean_of = |values: [f32; 4]| warp::sum(values.iter().sum::<f32>()) / 128.0;
    let values = x.load_vector(4 * thread::index_1d());
    let mean = mean_of(values);
    let variance = mean_of(values.map(|x| (x - mean) * (x - mean)));
    let scale = rsqrt(variance + epsilon);
    y.store_vector(4 * thread::index_1d(), values.map(|x| (x - mean) * scale));
}
