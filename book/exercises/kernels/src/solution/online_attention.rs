//! The output is a quotient of two sums with the same weights. So any factor that they share drops out, and
//! the largest score is needed only to keep those weights within range.
//!
//! A key can now be forgotten as soon as it has been used. That is what makes tiles possible.

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn online_attention(
    q: Global<f16>,
    k: Global<f16>,
    v: Global<f16>,
    out: GlobalMut<f32>,
    tokens: u32,
) {
    let (row, channel) = (thread::index_1d() as u32 / warp::SIZE, 2 * warp::lane_id());
    if row >= tokens {
        return;
    }
    let own =
        |matrix: Global<f16>, row: u32| matrix.load_vector::<2>(64 * row + channel).map(f16_to_f32);
    let query = own(q, row);

    let (mut largest, mut total, mut sums) = (f32::MIN, 0.0, [0.0; 2]);
    for index in 0..row + 1 {
        let (key, value) = (own(k, index), own(v, index));
        let score = 0.125 * warp::sum(query[0] * key[0] + query[1] * key[1]);
        let raised = largest.max(score);
        let (correction, weight) = (exp(largest - raised), exp(score - raised));
        largest = raised;
        total = correction * total + weight;
        sums = [0, 1].map(|i| correction * sums[i] + weight * value[i]);
    }
    out.store_vector(64 * row + channel, sums.map(|sum| sum / total));
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(tokens.div_ceil(4), 4 * warp::SIZE)
}
