//! Attention on *tiles in shared memory*, so that a key is fetched once for 128 queries.
//!
//! A thread owns a whole query, so a score needs no shuffle. All lanes read the same key at the same
//! time, which is no bank conflict. But a load still serves only four multiply-adds in each lane.

use core::array::from_fn;

use compat::f16;
use simt::approx::exp;
use simt::{Shared, f16_to_f32, fma, kernel, shared_array, thread};

use super::{CHANNELS, SCALE, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: kernel
/// The keys of a tile.
const TILE_KEYS: u32 = 64;
/// A row is kept as vectors of four channels.
const VECTORS: usize = CHANNELS as usize / 4;

/// Launch a thread for each query.
#[kernel(max_threads = THREADS)]
pub fn attention_tiled(q: Matrix<f16>, k: Matrix<f16>, v: Matrix<f16>, out: MatrixMut<f32>) {
    let keys = shared_array::<f32, { (TILE_KEYS * CHANNELS) as usize }>();
    let values = shared_array::<f32, { (TILE_KEYS * CHANNELS) as usize }>();
    let row = thread::index_1d() as u32;
    let query: [[f32; 4]; VECTORS] = from_fn(|i| q.row(row).load_vector(4 * i).map(f16_to_f32));

    let (mut largest, mut total, mut sums) = (f32::MIN, 0.0, [[0.0; 4]; VECTORS]);
    for first_key in (0..k.rows).step_by(TILE_KEYS as usize) {
        stage(keys, k, first_key);
        stage(values, v, first_key);
        thread::sync_threads();
        for key in 0..TILE_KEYS.min(k.rows - first_key) {
            let mut dot = 0.0;
            for i in 0..VECTORS {
                let channels: [f32; 4] = keys.offset(key * CHANNELS).load_vector(4 * i);
                dot = (0..4).fold(dot, |dot, j| fma(query[i][j], channels[j], dot));
            }
            let raised = largest.max(SCALE * dot);
            let (correction, weight) = (exp(largest - raised), exp(SCALE * dot - raised));
            largest = raised;
            total = correction * total + weight;
            for i in 0..VECTORS {
                let channels: [f32; 4] = values.offset(key * CHANNELS).load_vector(4 * i);
                sums[i] = from_fn(|j| fma(weight, channels[j], correction * sums[i][j]));
            }
        }
        thread::sync_threads();
    }
    if row < out.rows {
        for i in 0..VECTORS {
            out.row(row).store_vector(4 * i, sums[i].map(|sum| sum / total));
        }
    }
}

/// Has the block copy a tile, and widen it on the way. Neighbouring threads take neighbouring vectors.
fn stage(tile: Shared<f32>, matrix: Matrix<f16>, first_key: u32) {
    for turn in 0..TILE_KEYS * VECTORS as u32 / THREADS {
        let first = 4 * (turn * THREADS + thread::thread_idx_x());
        let vector: [f16; 4] =
            matrix.row(first_key + first / CHANNELS).load_vector(first % CHANNELS);
        tile.store_vector(first, vector.map(f16_to_f32));
    }
}
// ANCHOR_END: kernel
