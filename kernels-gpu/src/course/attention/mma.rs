//! Attention on *tensor cores*. A warp owns 16 queries, and takes 64 keys at a time.
//!
//! ```text
//! scores[16 queries, 64 keys]      =  queries · Kᵀ
//! outputs[16 queries, 64 channels] += weights · V
//! ```
//!
//! The scores come out of the first product in the very registers in which the second wants its weights.
//! A row of them lies in four lanes, so its largest takes two shuffles.

use compat::f16;
use simt::approx::exp;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Shared, kernel, shared_array, thread, warp};

use super::{CHANNELS, SCALE, THREADS};
use crate::course::hgemm::stage::chunk_in;
use crate::formats::{Matrix, MatrixMut};

/// The queries of a block.
pub const QUERIES: u32 = THREADS / warp::SIZE * 16;
pub(super) const TILE_KEYS: u32 = 64;

// ANCHOR: kernel
/// A warp's 16 queries, by 64 keys or by 64 channels.
type Sums = AccumulatorTile<8>;
/// The same as f16s, for the left side of a product.
type Operand = OperandTile<f16, 4>;

/// Launch a block for each [`QUERIES`] queries.
#[kernel(max_threads = THREADS)]
pub fn attention_mma(q: Matrix<f16>, k: Matrix<f16>, v: Matrix<f16>, out: MatrixMut<f32>) {
    let keys = shared_array::<f16, { (TILE_KEYS * CHANNELS) as usize }>();
    let values = shared_array::<f16, { (TILE_KEYS * CHANNELS) as usize }>();
    let first_query = thread::block_idx_x() * QUERIES + 16 * warp::warp_id();
    let queries =
        Operand::from_words(|at| q.row(first_query + at.row()).cast().load(at.column() / 2));

    // A lane has a part of two rows, and so two of each statistic.
    let (mut largest, mut totals, mut outputs) = ([f32::MIN; 2], [0.0; 2], Sums::ZERO);
    for first_key in (0..k.rows).step_by(TILE_KEYS as usize) {
        stage(keys, k, first_key);
        stage(values, v, first_key);
        thread::sync_threads();

        let mut scores = times_keys(&queries, keys).map(|_, key, dot| {
            if first_key + key < k.rows { SCALE * dot } else { f32::NEG_INFINITY }
        });
        for half in 0..2 {
            let own = Sums::row_positions(half).map(|at| scores[at]).fold(largest[half], f32::max);
            let raised = warp::reduce::<4, _>(own, f32::max);
            let correction = exp(largest[half] - raised);
            largest[half] = raised;
            scores.update_row(half, |_, score| exp(score - raised));
            outputs.update_row(half, |_, sum| correction * sum);
            let weights: f32 = Sums::row_positions(half).map(|at| scores[at]).sum();
            totals[half] = correction * totals[half] + weights;
        }
        add_times_values(&Operand::from_pairs(|at| scores.pair(at)), values, &mut outputs);
        thread::sync_threads();
    }

    for half in 0..2 {
        let total = warp::reduce::<4, _>(totals[half], |a, b| a + b);
        outputs.update_row(half, |_, sum| sum / total);
    }
    outputs.for_each(|query, channel, sum| out.store(first_query + query, channel, sum));
}
// ANCHOR_END: kernel

// ANCHOR: products
/// `queries · Kᵀ`. A key is a line of its tile, which is how `mma` wants its B.
fn times_keys(queries: &Operand, keys: Shared<f16>) -> Sums {
    let mut scores = Sums::ZERO;
    for half in 0..2 {
        for fragment in 0..8 {
            let [left, right] = SwizzledTile::new(keys).load_b(fragment as u32, half as u32);
            warp::mma(queries[2 * half], left, &mut scores[fragment]);
            warp::mma(queries[2 * half + 1], right, &mut scores[fragment]);
        }
    }
    scores
}

/// `outputs += weights · V`. This sum runs down the lines of its tile, so `ldmatrix` transposes them.
fn add_times_values(weights: &Operand, values: Shared<f16>, outputs: &mut Sums) {
    for quarter in 0..4 {
        let key = 16 * quarter as u32 + warp::lane_id() % 16;
        for pair in 0..4 {
            let chunk = 2 * pair as u32 + warp::lane_id() / 16;
            let [a, b, c, d] = warp::load_matrices_transposed(chunk_in(values, key, chunk));
            warp::mma(weights[quarter], Fragment::new([a, b]), &mut outputs[2 * pair]);
            warp::mma(weights[quarter], Fragment::new([c, d]), &mut outputs[2 * pair + 1]);
        }
    }
}
// ANCHOR_END: products

/// Has the block copy a tile, and swizzle it on the way.
pub(super) fn stage(tile: Shared<f16>, matrix: Matrix<f16>, first_key: u32) {
    const LINES_AT_ONCE: u32 = THREADS / 8;
    let (own_line, chunk) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
    for turn in 0..TILE_KEYS / LINES_AT_ONCE {
        let line = turn * LINES_AT_ONCE + own_line;
        let values: [f16; 8] = matrix.row(first_key + line).load_vector(8 * chunk);
        chunk_in(tile, line, chunk).store_vector(0_u32, values);
    }
}
