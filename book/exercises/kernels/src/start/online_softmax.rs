//! When a larger score turns up, the earlier weights were taken against a reference that no longer holds.
//!
//! Correct both sums, and still read each score only once.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread};

/// The mean of `values`, weighted by the softmax of `scores[key, query]`. Launch one block, with a
/// thread for each query.
#[kernel]
pub fn online_softmax(scores: Global<f32>, values: Global<f32>, y: GlobalMut<f32>, keys: u32) {
    let (query, queries) = (thread::thread_idx_x(), thread::block_dim_x());
    let (mut largest, mut total, mut weighted) = (f32::NEG_INFINITY, 0.0, 0.0);
    for key in 0..keys {
        let score = scores.load(key * queries + query);
        largest = largest.max(score);
        let weight = exp(score - largest);
        total += weight;
        weighted += weight * values.load(key);
    }
    y.store(query, weighted / total);
}
