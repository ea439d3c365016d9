//! Joining the results for different keys: the online softmax once more, with a warp or a block in the place of a key.
//!
//! The order is fixed, so it doesn't matter which of them finished last.

use core::array::from_fn;

use bytemuck::cast;
use simt::space::Writable;
use simt::{View, fma, thread, warp};

use super::HALF;
use crate::attention::Problem;
use crate::attention::rows::BlockRows;
use crate::attention::softmax::Statistics;

/// The f32s of a row: its sums, its [`Statistics`], and a gap that puts neighbouring rows on different banks.
pub const fn row_floats(size: u32) -> u32 {
    size + 4
}

/// The f32s that a warp or a block leaves, for heads of `size`.
pub const fn partial_floats(size: u32, halves: usize) -> u32 {
    halves as u32 * HALF * row_floats(size)
}

/// What several *parts* have found for a block's queries, in shared or in global memory.
#[derive(Clone, Copy)]
pub(in crate::attention) struct Partials<const D: u32, S> {
    first: View<f32, S>,
    stride: u32,
}

impl<const D: u32, S: Writable> Partials<D, S> {
    /// For parts that are `stride` floats apart.
    pub fn new(first: View<f32, S>, stride: u32) -> Self {
        Self { first, stride }
    }

    /// A query's `D` sums, which its statistics follow.
    pub fn row(self, part: u32, row: u32) -> View<f32, S> {
        self.first.offset(row * row_floats(D)).offset(part * self.stride)
    }

    pub fn store_statistics(self, part: u32, row: u32, statistics: Statistics) {
        self.row(part, row).store_vector::<2>(D, cast(statistics));
    }

    /// The block makes one `part` of `target` of its own `parts`.
    #[inline(always)]
    pub fn merge_into<T: Writable>(self, target: Partials<D, T>, part: u32, rows: u32, parts: u32) {
        self.for_each_own_pair(rows, parts, |row, column, statistics, sums| {
            target.row(part, row).store_vector(column, sums);
            if column == 0 {
                target.store_statistics(part, row, statistics);
            }
        });
    }

    /// The block writes the outputs, given that these `parts` are all.
    #[inline(always)]
    pub fn finish(self, problem: &Problem, block: BlockRows, parts: u32) {
        self.for_each_own_pair(block.count, parts, |row, column, statistics, sums| {
            let query = block.query(row);
            let normalizer = statistics.normalizer(problem.sink(query.head));
            problem.out.store_pairs(query, 0..D, 1, |_| (column, sums.map(|sum| sum * normalizer)));
        });
    }

    /// A warp merges 64 columns of a row at a time, and each lane hands two of them to `take(row, column, …)`.
    #[inline(always)]
    fn for_each_own_pair(
        self,
        rows: u32,
        parts: u32,
        take: impl Fn(u32, u32, Statistics, [f32; 2]),
    ) {
        const WARP_COLUMNS: u32 = 2 * warp::SIZE;
        let (mut turn, turns_per_row) = (warp::broadcast_warp_id(), D.div_ceil(WARP_COLUMNS));
        while turn < rows * turns_per_row {
            let (row, column) =
                (turn / turns_per_row, turn % turns_per_row * WARP_COLUMNS + 2 * warp::lane_id());
            let (statistics, sums) = self.add_up(row, column.min(D - 2), parts);
            if column < D {
                take(row, column, statistics, sums);
            }
            turn += thread::block_dim_x() / warp::SIZE;
        }
    }

    /// Each lane works out the weight of one part, and the others ask it.
    #[inline(always)]
    pub fn add_up(self, row: u32, column: u32, parts: u32) -> (Statistics, [f32; 2]) {
        /// Everything else waits for this, so the loads of this many parts are under way at a time.
        const AT_ONCE: u32 = 16;
        let (mut merged, mut sums, mut first) = (Statistics::NONE, [0.0; 2], 0);
        while first < parts {
            let (own_part, left, of_first) =
                (warp::lane_id() % AT_ONCE, parts - first, self.row(first, row));
            let of_part = |part: u32| of_first.offset(part * self.stride);
            let own: Statistics = if own_part < left {
                cast(of_part(own_part).load_vector::<2>(D))
            } else {
                Statistics::NONE
            };
            let partial_sums: [[f32; 2]; AT_ONCE as usize] = from_fn(|part| {
                if (part as u32) < left {
                    of_part(part as u32).load_vector(column)
                } else {
                    [0.0; 2]
                }
            });

            let correction = merged.raise(warp::reduce::<AT_ONCE, _>(own.reference, f32::max));
            let own_weight = merged.weight(own.reference);
            merged.sum += warp::reduce::<AT_ONCE, _>(own_weight * own.sum, |a, b| a + b);
            sums = sums.map(|sum| sum * correction);
            for part in 0..AT_ONCE {
                let weight = warp::shuffle(own_weight, part);
                sums = from_fn(|i| fma(weight, partial_sums[part as usize][i], sums[i]));
            }
            first += AT_ONCE;
        }
        (merged, sums)
    }
}
