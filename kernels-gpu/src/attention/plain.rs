//! Attention as the formula reads: a warp takes one query, and goes through its keys one by one.
//!
//! The lanes divide each dot product among them, and then the output. Every query reads all
//! its keys and values from global memory for itself, which is what the other kernels improve on.

use simt::{fma, grid, kernel, thread, warp};

use super::softmax::Statistics;
use super::source::{AnyCache, KvHead, KvSource};
use super::{Problem, Query, THREADS, WARPS};
use crate::formats::Float;

const LANE_COLUMNS: usize = 4;
/// The outputs that a warp computes. Longer rows take more blocks along y.
pub const COLUMNS: u32 = LANE_COLUMNS as u32 * warp::SIZE;

// ANCHOR: kernel
/// Launch a warp for each query along x. It takes heads of any size and alignment.
#[kernel(max_threads = THREADS, S in crate::kv_sources!)]
pub fn plain_attention<S: KvSource>(problem: Problem, k: S, v: S) {
    if let Some(query) = own_query(&problem) {
        attend(&problem, query, &k, &v);
    }
}

fn attend<S: KvSource>(problem: &Problem, query: Query, k: &S, v: &S) {
    let kv_head = problem.heads_per_kv_head.quotient(query.head);
    let [k, v] = problem.cache_heads(k, v, query.batch, kv_head);
    let (mask, slope) = (problem.mask_row(query), problem.slope(query.head));

    let (mut softmax, mut sums) = (Statistics::NONE, [0.0; LANE_COLUMNS]);
    for key in 0..problem.end(query.batch, query.token) {
        let bias = if problem.mask.is_present() { mask.load(key).widen() } else { 0.0 };
        // A weight of zero wouldn't do: the slot may hold NaN.
        if bias == f32::NEG_INFINITY {
            continue;
        }
        let score = fma(slope, bias, score(problem, query, k, key));

        let correction = softmax.raise(score);
        let weight = softmax.weight(score);
        softmax.sum += weight;
        for i in 0..LANE_COLUMNS {
            if column(i) < problem.value_size {
                sums[i] = fma(weight, v.element(key, column(i)), correction * sums[i]);
            }
        }
    }
    let normalizer = softmax.normalizer(problem.sink(query.head));
    for i in 0..LANE_COLUMNS {
        if column(i) < problem.value_size {
            problem.out.store(query, column(i), sums[i] * normalizer);
        }
    }
}
// ANCHOR_END: kernel

/// Computes again the outputs that aren't finite. Launch it as [`plain_attention`], after a kernel that
/// has turned a cache into f16s: any number that was too large for one has left NaN where it mattered.
/// It may overlap the kernel before.
#[kernel(max_threads = THREADS)]
pub fn plain_repair(problem: Problem, k: AnyCache, v: AnyCache) {
    grid::allow_next();
    grid::wait_for_previous();
    let Some(query) = own_query(&problem) else { return };
    let mut is_spoilt = false;
    for i in 0..LANE_COLUMNS {
        if column(i) < problem.value_size {
            is_spoilt |= !problem.out.load(query, column(i)).is_finite();
        }
    }
    if warp::any(is_spoilt) {
        attend(&problem, query, &k, &v);
    }
}

/// Where this lane's output `i` is in its row.
fn column(i: usize) -> u32 {
    thread::block_idx_y() * COLUMNS + i as u32 * warp::SIZE + warp::lane_id()
}

fn own_query(problem: &Problem) -> Option<Query> {
    let index = thread::block_idx_x() * WARPS + warp::broadcast_warp_id();
    let (token, rest) = (index % problem.tokens, index / problem.tokens);
    let query = Query { batch: rest / problem.heads(), head: rest % problem.heads(), token };
    (query.batch < problem.batches.get()).then_some(query)
}

/// The score of `key` before the mask, in every lane.
fn score(problem: &Problem, query: Query, k: impl KvHead, key: u32) -> f32 {
    let mut partial_sum = 0.0;
    for i in (warp::lane_id()..problem.key_size).step_by(warp::SIZE as usize) {
        let q = problem.q.load(query, i);
        partial_sum = fma(q * problem.scale, k.element(key, i), partial_sum);
    }
    let score = warp::sum(partial_sum);
    if problem.soft_cap == 0.0 { score } else { problem.capped(score) }
}
