//! The mask needs no special path: −∞ gets the weight zero. Every query sees key 0, so its largest score is
//! finite from the first tile on. A key past the end is hidden from every query that exists, for the same
//! reason that any later key is.
//!
//! Each lane keeps the total of only its own columns. All four lanes of a row use the same corrections, so
//! those totals can be added once, at the very end.

use compat::f16;
use simt::approx::exp;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

/// The channels of a head, the keys of a tile, and the queries of a block.
const SIDE: u32 = 64;

type Sums = AccumulatorTile<8>;
type Operand = OperandTile<f16, 4>;

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn flash(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    let keys = shared_array::<f16, { (SIDE * SIDE) as usize }>();
    let values = shared_array::<f16, { (SIDE * SIDE) as usize }>();
    let (own, lane) = (thread::thread_idx_x(), warp::lane_id());
    let first_query = SIDE * thread::block_idx_x() + 16 * warp::warp_id();
    let start = |row: u32| SIDE * row.min(tokens - 1);
    let queries =
        Operand::from_words(|at| q.cast().load((start(first_query + at.row()) + at.column()) / 2));

    let (mut largest, mut totals, mut outputs) = ([f32::MIN; 2], [0.0; 2], Sums::ZERO);
    for first_key in (0..thread::block_idx_x() + 1).map(|tile| tile * SIDE) {
        for turn in 0..4 {
            let (line, chunk) = (16 * turn + own / 8, own % 8);
            let from = start(first_key + line) + 8 * chunk;
            chunk_in(keys, line, chunk).store_vector::<8>(0_u32, k.load_vector(from));
            chunk_in(values, line, chunk).store_vector::<8>(0_u32, v.load_vector(from));
        }
        thread::sync_threads();

        let mut dots = Sums::ZERO;
        for half in 0..2 {
            for fragment in 0..8 {
                let [left, right] = SwizzledTile::new(keys).load_b(fragment as u32, half as u32);
                warp::mma(queries[2 * half], left, &mut dots[fragment]);
                warp::mma(queries[2 * half + 1], right, &mut dots[fragment]);
            }
        }
        let mut scores = dots.map(|query, key, dot| {
            if first_key + key <= first_query + query { 0.125 * dot } else { f32::NEG_INFINITY }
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
        let weights = Operand::from_pairs(|at| scores.pair(at));
        for quarter in 0..4 {
            for pair in 0..4 {
                let (key, chunk) = (16 * quarter as u32 + lane % 16, 2 * pair as u32 + lane / 16);
                let [a, b, c, d] = warp::load_matrices_transposed(chunk_in(values, key, chunk));
                warp::mma(weights[quarter], Fragment::new([a, b]), &mut outputs[2 * pair]);
                warp::mma(weights[quarter], Fragment::new([c, d]), &mut outputs[2 * pair + 1]);
            }
        }
        thread::sync_threads();
    }

    for half in 0..2 {
        let total = warp::reduce::<4, _>(totals[half], |a, b| a + b);
        outputs.update_row(half, |_, sum| sum / total);
    }
    outputs.for_each(|query, channel, sum| {
        if first_query + query < tokens {
            out.store(SIDE * (first_query + query) + channel, sum);
        }
    });
}

/// Where a swizzled tile keeps the eight values of a `chunk` of a `line`.
fn chunk_in(tile: Shared<f16>, line: u32, chunk: u32) -> Shared<f16> {
    tile.offset(line * SIDE + (chunk ^ (line % 8)) * 8)
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(tokens.div_ceil(SIDE), 4 * warp::SIZE)
}
