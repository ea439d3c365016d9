//! A causal mask costs nothing here, and even halves the work: it is just the end of the loop. All lanes of
//! a warp have the same query, so they agree on that end, and none misses a shuffle.

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn attention(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    let (row, channel) = (thread::index_1d() as u32 / warp::SIZE, 2 * warp::lane_id());
    if row >= tokens {
        return;
    }
    let own =
        |matrix: Global<f16>, row: u32| matrix.load_vector::<2>(64 * row + channel).map(f16_to_f32);
    let query = own(q, row);
    let score = |key: u32| {
        let key = own(k, key);
        0.125 * warp::sum(query[0] * key[0] + query[1] * key[1])
    };

    let largest = (0..row + 1).map(score).fold(f32::MIN, f32::max);
    let (mut total, mut sums) = (0.0, [0.0; 2]);
    for key in 0..row + 1 {
        let (weight, value) = (exp(score(key) - largest), own(v, key));
        total += weight;
        sums = [0, 1].map(|i| sums[i] + weight * value[i]);
    }
    out.store_vector(64 * row + channel, sums.map(|sum| sum / total));
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(tokens.div_ceil(4), 4 * warp::SIZE)
}
