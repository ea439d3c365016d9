//! The two matmuls on a warp's tile, and the online softmax between them.
//!
//! The scores are `Q · Kᵀ`, as in the flash kernels. But an `mma` has 16 rows and only 8 columns, and there are seldom more
//! than 8 queries. So the outputs are computed transposed, as `Vᵀ · Pᵀ`, which takes half the instructions and half the
//! registers. The scores that a lane has are just those that it needs of `Pᵀ`, so none has to move.

use core::array::from_fn;

use compat::f16;
use simt::space::Block;
use simt::tensor::{Accumulator, Element, Fragment, FragmentA, Position};
use simt::{Shared, fma, warp};

use super::merge::Partials;
use super::tiles::{Bias, LANE_KEYS, TILE_KEYS, Tile, lane_afresh};
use super::{HALF, pitch};
use crate::attention::Problem;
use crate::attention::rows::{BlockRows, QUAD};
use crate::attention::softmax::Statistics;

/// What a warp has found so far, for each half of its queries.
pub struct Sums<const HALVES: usize, const STEPS: usize> {
    /// Of the query that this lane has scores for. The four lanes of a query agree on its reference.
    statistics: [Statistics; HALVES],
    /// What that query was divided by.
    divisors: [f32; HALVES],
    /// What it multiplies the mask by.
    slopes: [f32; HALVES],
    /// 16 columns by 8 queries each.
    outputs: [[Accumulator; STEPS]; HALVES],
}

impl<const HALVES: usize, const STEPS: usize> Sums<HALVES, STEPS> {
    /// Before the first key.
    #[inline(always)]
    pub fn new(problem: &Problem, block: BlockRows, divisor: impl Fn(u32) -> f32) -> Self {
        let slope = |half: usize| problem.slope(block.query(Position::row_in_half(half)).head);
        Self {
            statistics: [Statistics::NONE; HALVES],
            divisors: from_fn(|half| divisor(Position::row_in_half(half))),
            slopes: if problem.max_bias == 0.0 {
                [core::f32::consts::LOG2_E; HALVES]
            } else {
                from_fn(slope)
            },
            outputs: [[[0.0; 4]; STEPS]; HALVES],
        }
    }

    /// Takes in the `tile` whose keys and then values are in `memory`. `queries(step)` gives 16 columns of those.
    #[inline(always)]
    pub fn add<const D: u32>(
        &mut self,
        problem: &Problem,
        queries: impl Fn(usize) -> FragmentA<f16>,
        memory: Shared<u8>,
        tile: &Tile<HALVES>,
    ) {
        // The four matrices of a load are the left and the right 8 columns of the first 8 keys, and then of the next 8.
        let (matrix, matrix_row) = (warp::lane_id() / 8, warp::lane_id() % 8);
        let keys = memory.offset((matrix / 2 * 8 + matrix_row) * pitch(D) + matrix % 2 * 16);
        let [keys, values] = [keys, keys.offset(TILE_KEYS * pitch(D))].map(Shared::cast::<f16>);

        let mut products = [[0.0; 4]; 2];
        for step in 0..STEPS {
            let (q, [a, b, c, d]) = (queries(step), warp::load_matrices(keys.offset(16 * step)));
            warp::mma(q, Fragment::new([a, b]), &mut products[0]);
            warp::mma(q, Fragment::new([c, d]), &mut products[1]);
        }
        let weights: [_; HALVES] = from_fn(|half| {
            let products = from_fn(|i| products[i / 2][2 * half + i % 2]);
            let [a, b, c, d] =
                self.weigh(half, self.scores(problem, half, products, tile.biases[half]));
            Fragment::new([f16::pack(a, b), f16::pack(c, d)])
        });
        for step in 0..STEPS {
            let values =
                Fragment::<f16, 4>::new(warp::load_matrices_transposed(values.offset(16 * step)));
            for half in 0..HALVES {
                warp::mma(values, weights[half], &mut self.outputs[half][step]);
            }
        }
    }

    #[inline(always)]
    fn scores(
        &self,
        problem: &Problem,
        half: usize,
        products: [f32; LANE_KEYS],
        biases: [Bias; LANE_KEYS],
    ) -> [f32; LANE_KEYS] {
        let mut scores = products.map(|product| product * self.divisors[half]);
        if problem.soft_cap != 0.0 {
            scores = scores.map(|score| problem.capped(score));
        }
        // The product of a hidden key may be NaN.
        from_fn(|i| match biases[i] {
            Bias::HIDDEN => f32::NEG_INFINITY,
            bias => fma(self.slopes[half], bias.widen(), scores[i]),
        })
    }

    /// The weights of `scores`. The outputs are rescaled if a reference has to rise.
    #[inline(always)]
    fn weigh(&mut self, half: usize, scores @ [a, b, c, d]: [f32; LANE_KEYS]) -> [f32; LANE_KEYS] {
        let (statistics, best) = (&mut self.statistics[half], a.max(b).max(c.max(d)));
        if warp::any(statistics.is_outgrown_by(best)) {
            let correction = statistics.raise_with_quad(best);
            let of_own_queries =
                [0, 1].map(|i| warp::shuffle(correction, QUAD * (Position::first_column() + i)));
            self.outputs[half] =
                self.outputs[half].map(|sums| from_fn(|i| sums[i] * of_own_queries[i % 2]));
        }
        let weights @ [a, b, c, d] = scores.map(|score| statistics.weight(score));
        statistics.sum += (a + b) + (c + d);
        weights
    }

    /// Leaves those of the first `rows` queries as a `part` of the block's.
    #[inline(always)]
    pub fn store<const D: u32>(&self, partials: Partials<D, Block>, part: u32, rows: u32) {
        let quad = lane_afresh() / QUAD;
        for half in 0..HALVES {
            let (statistics, row) = (self.statistics[half].of_quad(), half as u32 * HALF + quad);
            if row < rows && Position::first_column() == 0 {
                partials.store_statistics(part, row, statistics);
            }
            for element in 0..2 {
                let row = half as u32 * HALF + Position::first_column() + element as u32;
                let ours = partials.row(part, row).offset(quad);
                if row < rows {
                    for step in 0..STEPS {
                        ours.store(16 * step, self.outputs[half][step][element]);
                        ours.store(16 * step + 8, self.outputs[half][step][2 + element]);
                    }
                }
            }
        }
    }
}
