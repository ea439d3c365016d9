//! The loop over tiles has the same length for the whole block, so the barriers are safe. Only the loop
//! inside it differs between threads, and only in the last tile, which the diagonal runs through.
//!
//! Later blocks have more tiles than earlier ones. The shipped kernels start those first, so that the card
//! doesn't end up waiting for one long block.

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, fma, kernel, shared_array, thread};

/// The channels of a head, the keys of a tile, and the queries of a block.
const SIDE: u32 = 64;

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn flash_tiles(
    q: Global<f16>,
    k: Global<f16>,
    v: Global<f16>,
    out: GlobalMut<f32>,
    tokens: u32,
) {
    let keys = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let values = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let (row, own) = (thread::index_1d() as u32, thread::thread_idx_x());
    let query = q.load_vector::<{ SIDE as usize }>(SIDE * row.min(tokens - 1)).map(f16_to_f32);

    let (mut largest, mut total, mut sums) = (f32::MIN, 0.0, [0.0; SIDE as usize]);
    for first_key in (0..thread::block_idx_x() + 1).map(|tile| tile * SIDE) {
        let present = SIDE.min(tokens - first_key);
        for key in 0..present {
            keys.store(key * SIDE + own, f16_to_f32(k.load((first_key + key) * SIDE + own)));
            values.store(key * SIDE + own, f16_to_f32(v.load((first_key + key) * SIDE + own)));
        }
        thread::sync_threads();
        for key in 0..present.min(row + 1 - first_key) {
            let channels: [f32; SIDE as usize] = keys.load_vector(key * SIDE);
            let score =
                0.125 * (0..SIDE as usize).fold(0.0, |dot, i| fma(query[i], channels[i], dot));
            let raised = largest.max(score);
            let (correction, weight) = (exp(largest - raised), exp(score - raised));
            largest = raised;
            total = correction * total + weight;
            let channels: [f32; SIDE as usize] = values.load_vector(key * SIDE);
            for i in 0..SIDE as usize {
                sums[i] = fma(weight, channels[i], correction * sums[i]);
            }
        }
        thread::sync_threads();
    }
    if row < tokens {
        out.store_vector(SIDE * row, sums.map(|sum| sum / total));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(tokens.div_ceil(SIDE), SIDE)
}
