//! Attention with *a warp for each query*. Lane `l` owns channels `2l` and `2l + 1` of everything.
//!
//! Each query reads all the keys and values for itself, and each score costs five shuffles.

use compat::f16;
use simt::approx::exp;
use simt::{f16_to_f32, fma, kernel, thread, warp};

use super::{SCALE, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: passes
/// This lane's two channels of a row.
fn own_channels(matrix: Matrix<f16>, row: u32) -> [f32; 2] {
    matrix.row(row).load_vector(2 * warp::lane_id()).map(f16_to_f32)
}

/// The score of a key, in every lane.
fn score(query: [f32; 2], key: [f32; 2]) -> f32 {
    SCALE * warp::sum(fma(query[0], key[0], query[1] * key[1]))
}

/// Launch a warp for each query.
#[kernel(max_threads = THREADS)]
pub fn attention_passes(q: Matrix<f16>, k: Matrix<f16>, v: Matrix<f16>, out: MatrixMut<f32>) {
    let row = thread::index_1d() as u32 / warp::SIZE;
    let query = own_channels(q, row);

    let mut largest = f32::MIN;
    for key in 0..k.rows {
        largest = largest.max(score(query, own_channels(k, key)));
    }
    let (mut total, mut sums) = (0.0, [0.0; 2]);
    for key in 0..k.rows {
        let weight = exp(score(query, own_channels(k, key)) - largest);
        let value = own_channels(v, key);
        total += weight;
        sums = [0, 1].map(|i| fma(weight, value[i], sums[i]));
    }
    out.store(row, 2 * warp::lane_id(), sums[0] / total);
    out.store(row, 2 * warp::lane_id() + 1, sums[1] / total);
}
// ANCHOR_END: passes

// ANCHOR: online
/// Launch a warp for each query.
#[kernel(max_threads = THREADS)]
pub fn attention_online(q: Matrix<f16>, k: Matrix<f16>, v: Matrix<f16>, out: MatrixMut<f32>) {
    let row = thread::index_1d() as u32 / warp::SIZE;
    let query = own_channels(q, row);

    let (mut largest, mut total, mut sums) = (f32::MIN, 0.0, [0.0; 2]);
    for key in 0..k.rows {
        let (score, value) = (score(query, own_channels(k, key)), own_channels(v, key));
        let raised = largest.max(score);
        let (correction, weight) = (exp(largest - raised), exp(score - raised));
        largest = raised;
        total = correction * total + weight;
        sums = [0, 1].map(|i| fma(weight, value[i], correction * sums[i]));
    }
    out.store(row, 2 * warp::lane_id(), sums[0] / total);
    out.store(row, 2 * warp::lane_id() + 1, sums[1] / total);
}
// ANCHOR_END: online
