//! Attention as the formula reads: a warp takes one query, and goes through its keys one by one.
//!
//! The lanes share out each dot product, and then the columns of the output. Every query reads all
//! its keys and values from global memory for itself, which is what the other kernels improve on.

use compat::f16;
use simt::{Global, fma, kernel, thread, warp};

use super::softmax::Total;
use super::{Problem, Query, THREADS, WARPS};
use crate::formats::Float;

const LANE_COLUMNS: usize = 4;
/// The outputs that a warp computes. Longer rows take more blocks along y.
pub const COLUMNS: u32 = LANE_COLUMNS as u32 * warp::SIZE;

// ANCHOR: kernel
/// Launch a warp for each query along x. It takes heads of any size and alignment.
#[kernel(max_threads = THREADS)]
pub fn plain_attention(problem: Problem) {
    let Some(query) = own_query(&problem) else { return };
    let first_column = thread::block_idx_y() * COLUMNS + warp::lane_id();
    let column = |i: usize| first_column + i as u32 * warp::SIZE;
    let (kv_batch, kv_head) = (query.batch / problem.sharing[0], query.head / problem.group());
    let (mask, slope) = (problem.mask_row(query), problem.slope(query.head));

    let (mut total, mut sums) = (Total::NONE, [0.0; LANE_COLUMNS]);
    for key in 0..problem.end(query.batch, query.token) {
        let bias = if problem.mask.is_present() { mask.load(key).widen() } else { 0.0 };
        // A weight of zero wouldn't do: the slot may hold NaN.
        if bias == f32::NEG_INFINITY {
            continue;
        }
        let [k, v] = [problem.k, problem.v].map(|cache| cache.row::<f16>(kv_batch, kv_head, key));
        let score = fma(slope, bias, score(&problem, query, k));

        let (correction, weight) = (total.raise(score), total.weight(score));
        total.sum += weight;
        for i in 0..LANE_COLUMNS {
            if column(i) < problem.value_size {
                sums[i] = fma(weight, v.load(column(i)).widen(), correction * sums[i]);
            }
        }
    }
    let normalizer = total.normalizer(problem.sink(query.head));
    for i in 0..LANE_COLUMNS {
        if column(i) < problem.value_size {
            problem.store(query, column(i), sums[i] * normalizer);
        }
    }
}
// ANCHOR_END: kernel

fn own_query(problem: &Problem) -> Option<Query> {
    let index = thread::block_idx_x() * WARPS + warp::broadcast_warp_id();
    let (token, head) = (index % problem.tokens, index / problem.tokens);
    let query = Query { batch: head / problem.heads(), head: head % problem.heads(), token };
    (query.batch < problem.batches).then_some(query)
}

/// The score of `key` before the mask, in every lane.
fn score(problem: &Problem, query: Query, key: Global<f16>) -> f32 {
    let mut part = 0.0;
    for i in (warp::lane_id()..problem.key_size).step_by(warp::SIZE as usize) {
        let q = if problem.has_f16_queries() {
            problem.query::<f16>(query).load(i).widen()
        } else {
            problem.query::<f32>(query).load(i)
        };
        part = fma(q * problem.scale, key.load(i).widen(), part);
    }
    let score = warp::sum(part);
    if problem.soft_cap == 0.0 { score } else { problem.capped(score) }
}
