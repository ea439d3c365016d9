//! Attention on Hopper, with the softmax *overlapped* with the next product. A block is one warpgroup.
//!
//! A `wgmma` runs by itself once it is issued. So each turn starts the scores of its own tile and the outputs of the tile
//! before, and has its softmax to do while the second of those runs:
//!
//! ```text
//! tensor cores   Q·K₀            Q·K₁  P₀·V₀      Q·K₂  P₁·V₁      P₂·V₂
//! the warps            softmax 0       softmax 1        softmax 2
//! ```

use core::array::from_fn;

use compat::f16;
use simt::approx::exp;
use simt::barrier::fence_async;
use simt::tensor::{AccumulatorTile, OperandTile, SwizzledTile};
use simt::{dynamic_shared, kernel, thread, warp, warpgroup};

use super::mma::{QUERIES, TILE_KEYS, stage};
use super::{CHANNELS, SCALE, THREADS};
use crate::formats::{Matrix, MatrixMut};

type Sums = AccumulatorTile<8>;
type Operand = OperandTile<f16, 4>;

// ANCHOR: kernel
/// A tile of keys, and one of values.
pub const SHARED_BYTES: u32 = 2 * TILE_KEYS * CHANNELS * size_of::<f16>() as u32;

/// Launch a block for each [`QUERIES`] queries, with [`SHARED_BYTES`].
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn attention_overlapped(q: Matrix<f16>, k: Matrix<f16>, v: Matrix<f16>, out: MatrixMut<f32>) {
    let keys = dynamic_shared::<f16>();
    let values = keys.offset(TILE_KEYS * CHANNELS);
    let first_query = thread::block_idx_x() * QUERIES + 16 * warp::warp_id();
    let queries =
        Operand::from_words(|at| q.row(first_query + at.row()).cast().load(at.column() / 2));

    let (mut softmax, mut outputs) = (Softmax::NEW, Sums::default());
    // The first tile has none before it. Weights of zero let it go round the same loop.
    let mut weights = Operand::from_words(|_| 0);
    for first_key in (0..k.rows).step_by(TILE_KEYS as usize) {
        stage(keys, k, first_key);
        stage(values, v, first_key.saturating_sub(TILE_KEYS));
        publish();

        let mut dots = Sums::default();
        warpgroup::issue(&queries, SwizzledTile::new(keys), &mut dots);
        warpgroup::issue_transposed(&weights, SwizzledTile::new(values), &mut outputs);
        warpgroup::wait::<1>(&mut dots);
        let mut scores =
            dots.map(
                |_, key, dot| {
                    if first_key + key < k.rows { SCALE * dot } else { f32::NEG_INFINITY }
                },
            );
        let corrections = softmax.exponentiate(&mut scores);

        warpgroup::wait::<0>(&mut outputs);
        for half in 0..2 {
            outputs.update_row(half, |_, sum| corrections[half] * sum);
        }
        weights = Operand::from_pairs(|at| scores.pair(at));
        thread::sync_threads();
    }

    stage(values, v, (k.rows - 1) / TILE_KEYS * TILE_KEYS);
    publish();
    warpgroup::issue_transposed(&weights, SwizzledTile::new(values), &mut outputs);
    warpgroup::wait::<0>(&mut outputs);
    for half in 0..2 {
        let total = warp::reduce::<4, _>(softmax.totals[half], |a, b| a + b);
        outputs.update_row(half, |_, sum| sum / total);
    }
    outputs.for_each(|query, channel, sum| out.store(first_query + query, channel, sum));
}

/// Lets the tensor cores read what the block has put in shared memory.
fn publish() {
    fence_async();
    thread::sync_threads();
}
// ANCHOR_END: kernel

// ANCHOR: softmax
/// A lane's statistics of its two rows.
struct Softmax {
    largest: [f32; 2],
    totals: [f32; 2],
}

impl Softmax {
    const NEW: Self = Self { largest: [f32::MIN; 2], totals: [0.0; 2] };

    /// Turns `scores` into weights, and returns what the outputs of each row have yet to be multiplied by.
    fn exponentiate(&mut self, scores: &mut Sums) -> [f32; 2] {
        from_fn(|half| {
            let own =
                Sums::row_positions(half).map(|at| scores[at]).fold(self.largest[half], f32::max);
            let raised = warp::reduce::<4, _>(own, f32::max);
            let correction = exp(self.largest[half] - raised);
            scores.update_row(half, |_, score| exp(score - raised));
            let weights: f32 = Sums::row_positions(half).map(|at| scores[at]).sum();
            (self.largest[half], self.totals[half]) =
                (raised, correction * self.totals[half] + weights);
            correction
        })
    }
}
// ANCHOR_END: softmax
