//! Joining the results for different keys: the online softmax once more, with a warp or a block in the place of a key.
//!
//! The order is fixed, so it doesn't matter which of them finished last.

use core::array::from_fn;

use bytemuck::cast;
use simt::space::Writable;
use simt::tensor::{AccumulatorTile, Position};
use simt::{View, fma, thread};

use crate::attention::Problem;
use crate::attention::rows::{BlockRows, M_TILE};
use crate::attention::softmax::Statistics;

/// The f32s of a row: its sums, its [`Statistics`], and a gap that puts neighbouring rows on different banks.
const fn row_floats(size: u32) -> u32 {
    size + 8
}

/// The f32s that a warp or a block leaves, for heads of `size`.
pub const fn partial_floats(size: u32) -> u32 {
    M_TILE * row_floats(size)
}

/// What several *parts* have found for one M tile, in shared or in global memory.
#[derive(Clone, Copy)]
pub(super) struct Partials<const D: u32, S> {
    first: View<f32, S>,
    stride: u32,
}

impl<const D: u32, S: Writable> Partials<D, S> {
    /// For parts that are `stride` floats apart.
    pub fn new(first: View<f32, S>, stride: u32) -> Self {
        Self { first, stride }
    }

    /// A row's `D` sums, which its statistics follow.
    fn row(self, part: u32, row: u32) -> View<f32, S> {
        self.first.offset(row * row_floats(D)).offset(part * self.stride)
    }

    /// Stores a warp's results for the first `rows` rows.
    pub fn store<const FRAGMENTS: usize>(
        self,
        part: u32,
        rows: u32,
        statistics: [Statistics; 2],
        outputs: &AccumulatorTile<FRAGMENTS>,
    ) {
        for half in 0..2 {
            let row = Position::row_in_half(half);
            if row < rows {
                for fragment in 0..FRAGMENTS {
                    let at = Position::of_pair(fragment, half);
                    self.row(part, row).store_vector(at.column(), outputs.pair(at));
                }
                if Position::first_column() == 0 {
                    self.row(part, row).store_vector::<2>(D, cast(statistics[half]));
                }
            }
        }
    }

    /// The block makes one `part` of `target` of its own `parts`.
    pub fn merge_into<T: Writable>(self, target: Partials<D, T>, part: u32, rows: u32, parts: u32) {
        for_each_own_pair::<D>(rows, |row, column| {
            let (statistics, sums) = self.add_up(row, column, parts);
            target.row(part, row).store_vector(column, sums);
            if column == 0 {
                target.row(part, row).store_vector::<2>(D, cast(statistics));
            }
        });
    }

    /// The block writes the outputs, given that these `parts` are all.
    pub fn finish(self, problem: &Problem, block: BlockRows, parts: u32) {
        for_each_own_pair::<D>(block.count, |row, column| {
            let query = block.query(row);
            let sink = problem.sink(query.head);
            let (statistics, sums) = self.add_up(row, column, parts);
            let outputs = sums.map(|sum| sum * statistics.normalizer(sink));
            problem.out.store_pairs::<D>(query, 1, |_| (column, outputs));
        });
    }

    #[inline(always)]
    fn add_up(self, row: u32, column: u32, parts: u32) -> (Statistics, [f32; 2]) {
        /// Everything else waits for this, so the loads of this many parts are under way at a time.
        const AT_ONCE: usize = 16;
        let (mut merged, mut sums) = (Statistics::NONE, [0.0; 2]);
        for round in 0..parts.div_ceil(AT_ONCE as u32) {
            let part = |i: usize| round * AT_ONCE as u32 + i as u32;
            // Parts past the last repeat it, and get no weight.
            let place = |i: usize| self.row(part(i).min(parts - 1), row);
            let statistics: [Statistics; AT_ONCE] = from_fn(|i| cast(place(i).load_vector::<2>(D)));
            let partial_sums: [[f32; 2]; AT_ONCE] = from_fn(|i| place(i).load_vector(column));

            let mut reference = merged.reference;
            for i in 0..AT_ONCE {
                reference = reference.max(statistics[i].reference);
            }
            let correction = merged.raise(reference);
            sums = sums.map(|sum| sum * correction);
            for i in 0..AT_ONCE {
                let is_repeat = part(i) >= parts;
                let weight = if is_repeat { 0.0 } else { merged.weight(statistics[i].reference) };
                merged.sum = fma(weight, statistics[i].sum, merged.sum);
                sums = from_fn(|j| fma(weight, partial_sums[i][j], sums[j]));
            }
        }
        (merged, sums)
    }
}

/// The block's threads take the outputs of some `rows` in turn, two at a time.
fn for_each_own_pair<const D: u32>(rows: u32, work: impl Fn(u32, u32)) {
    let mut first = 2 * thread::thread_idx_x();
    while first < rows * D {
        work(first / D, first % D);
        first += 2 * thread::block_dim_x();
    }
}
