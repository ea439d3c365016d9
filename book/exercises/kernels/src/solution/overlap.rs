//! The outputs are a tile behind the scores, so a tile's correction is applied after the product with the
//! weights before it has ended. That is right: those weights were made with the old largest score too.
//!
//! The first turn multiplies weights of zero. That wastes one product, and spares a copy of the softmax.

use compat::f16;
use simt::approx::exp;
use simt::barrier::fence_async;
use simt::tensor::{AccumulatorTile, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, dynamic_shared, kernel, thread, warp, warpgroup};

/// The channels of a head, the keys of a tile, and the queries of a block.
const SIDE: u32 = 64;

type Sums = AccumulatorTile<8>;
type Operand = OperandTile<f16, 4>;

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE)]
pub fn overlap(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    let (keys, values) = (dynamic_shared::<f16>(), dynamic_shared::<f16>().offset(SIDE * SIDE));
    let first_query = SIDE * thread::block_idx_x() + 16 * warp::warp_id();
    let start = |row: u32| SIDE * row.min(tokens - 1);
    let queries =
        Operand::from_words(|at| q.cast().load((start(first_query + at.row()) + at.column()) / 2));
    let stage = |tile: Shared<f16>, matrix: Global<f16>, first_key: u32| {
        for turn in 0..4 {
            let (line, chunk) =
                (16 * turn + thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
            let from = start(first_key + line) + 8 * chunk;
            chunk_in(tile, line, chunk).store_vector::<8>(0_u32, matrix.load_vector(from));
        }
        fence_async();
    };

    let (mut largest, mut totals, mut outputs) = ([f32::MIN; 2], [0.0; 2], Sums::default());
    let mut weights = Operand::from_words(|_| 0);
    for first_key in (0..thread::block_idx_x() + 1).map(|tile| tile * SIDE) {
        stage(keys, k, first_key);
        stage(values, v, first_key.saturating_sub(SIDE));
        thread::sync_threads();

        let mut dots = Sums::default();
        warpgroup::issue(&queries, SwizzledTile::new(keys), &mut dots);
        warpgroup::issue_transposed(&weights, SwizzledTile::new(values), &mut outputs);
        warpgroup::wait::<1>(&mut dots);
        let mut scores = dots.map(|query, key, dot| {
            if first_key + key <= first_query + query { 0.125 * dot } else { f32::NEG_INFINITY }
        });
        let mut corrections = [1.0; 2];
        for half in 0..2 {
            let own = Sums::row_positions(half).map(|at| scores[at]).fold(largest[half], f32::max);
            let raised = warp::reduce::<4, _>(own, f32::max);
            corrections[half] = exp(largest[half] - raised);
            largest[half] = raised;
            scores.update_row(half, |_, score| exp(score - raised));
            let sum: f32 = Sums::row_positions(half).map(|at| scores[at]).sum();
            totals[half] = corrections[half] * totals[half] + sum;
        }
        warpgroup::wait::<0>(&mut outputs);
        for half in 0..2 {
            outputs.update_row(half, |_, sum| corrections[half] * sum);
        }
        weights = Operand::from_pairs(|at| scores.pair(at));
        thread::sync_threads();
    }

    stage(values, v, thread::block_idx_x() * SIDE);
    thread::sync_threads();
    warpgroup::issue_transposed(&weights, SwizzledTile::new(values), &mut outputs);
    warpgroup::wait::<0>(&mut outputs);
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

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(tokens.div_ceil(SIDE), warpgroup::SIZE)
        .shared_bytes(2 * SIDE * SIDE * size_of::<f16>() as u32)
}
