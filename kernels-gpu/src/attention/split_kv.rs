//! Attention for decoding: a few queries, whose time is that of reading the cache.
//!
//! A block owns one M tile, which holds every head that shares a head of the cache. That makes far too
//! few blocks, so the idea is to *split the keys*: of `S` blocks along y, block `s` takes tiles `s`,
//! `s + S`, …, and leaves partial results that the last to finish merges. Taken round-robin, the tiles
//! in use are spread evenly however many they are, and so one launch shape serves a growing cache.
//!
//! Arithmetic is cheap here. Each of the four warps computes all the scores for itself, and then a
//! quarter of the columns, so that they have nothing to exchange.

use core::array::from_fn;

use bytemuck::cast;
use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile, Position};
use simt::{GlobalMut, Tier, fma, grid, kernel, thread, warp};

use super::pipeline::{self, Consumer, Pipeline, Schedule};
use super::rows::{BlockRows, M_TILE, WarpRows};
use super::softmax::{Softmax, Statistics};
use super::source::{KvHead, KvSource};
use super::tile::KvTile;
use super::{Problem, THREADS, WARPS, fragments, mma, steps};

/// The keys in a tile, for heads of `size`: with their values, up to 32 KB.
pub const fn tile_keys(size: u32) -> u32 {
    if size <= 128 { 64 } else { 32 }
}

/// The columns of the output that each warp computes, for heads of `size`. They are loaded 16 at a time.
const fn warp_columns(size: u32) -> u32 {
    size.div_ceil(WARPS).next_multiple_of(16)
}

/// The outputs that a thread merges at a time, which are 16 bytes of partial sums.
const VECTOR: u32 = 4;

/// The f32s that a block leaves for a row: its sums, its [`Statistics`], and a gap for alignment.
const fn row_floats(size: u32) -> u32 {
    let statistics = (size_of::<Statistics>() / size_of::<f32>()) as u32;
    (size + statistics).next_multiple_of(VECTOR)
}

/// The f32s that a block leaves, for heads of `size`.
pub const fn partial_floats(size: u32) -> u32 {
    M_TILE * row_floats(size)
}

/// Launch [`BlockRows::blocks`] for an [`M_TILE`] along x, with [`pipeline::shared_bytes`].
/// With more than one along y, it needs [`partial_floats`] for each block and a counter for each x.
/// It may overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, S in crate::kv_sources!, D in [64, 80, 96, 128, 256])]
pub fn split_kv<S: KvSource, const D: u32>(
    problem: Problem,
    k: S,
    v: S,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    const {
        assert!(
            pipeline::fits(D, tile_keys(D), 0, Tier::Sm75),
            "the stages must fit in every card's shared memory"
        );
    }
    with_head_size!(D as SIZE => attend::<
        S,
        SIZE,
        { steps(SIZE) },
        { fragments(warp_columns(SIZE)) },
        { steps(tile_keys(SIZE)) },
        { fragments(tile_keys(SIZE)) },
    >(&problem, &k, &v, partials, counters));
}

/// The shapes are counted as in [`flash`](super::flash), but a warp's outputs are only some of a head's.
fn attend<
    S: KvSource,
    const D: u32,
    const HEAD_STEPS: usize,
    const WARP_FRAGMENTS: usize,
    const KEY_STEPS: usize,
    const KEY_FRAGMENTS: usize,
>(
    problem: &Problem,
    k: &S,
    v: &S,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    let (split, launched_splits) = (thread::block_idx_y(), thread::grid_dim_y());
    grid::allow_next();
    let block = BlockRows::new(problem, M_TILE);
    let heads = problem.cache_heads(k, v, block.batch, block.kv_head);
    if is_probably_in_use(problem, split) {
        prefetch(problem, heads, KvTile::<D>::new(split, tile_keys(D)));
    }
    grid::wait_for_previous();
    let (mut rows, ends) = (WarpRows::<1>::new(problem, block, 0), block.ends(problem));
    // Even with no keys, one block has zeros to write.
    let splits = ends.greatest.div_ceil(tile_keys(D)).min(launched_splits).max(1);
    if split >= splits {
        return;
    }
    let schedule =
        Schedule { tile_keys: tile_keys(D), first_tile: split, tile_stride: launched_splits, ends };
    let mut pipeline = Pipeline::<_, D, 1>::start(problem, heads, rows, schedule);
    let [queries] = rows.load_queries::<HEAD_STEPS>(problem);

    let first_column = warp::broadcast_warp_id() * warp_columns(D);
    let (mut softmax, mut outputs) = (Softmax::NEW, [AccumulatorTile::<WARP_FRAGMENTS>::ZERO]);
    while pipeline.has_more() {
        let tile = pipeline.next_tile(Consumer::Mma);
        let [mut scores] = mma::scores::<D, 1, KEY_FRAGMENTS>(|_, step| queries[step], tile.k());
        if rows.must_adjust(problem, &tile) {
            rows.adjust(problem, &tile, 0, &mut scores);
        }
        let weights: OperandTile<f16, KEY_STEPS> = softmax.weigh(&scores, &mut outputs[0]);
        mma::add_values(&[weights], tile.v(), first_column, &mut outputs);
    }

    let (statistics, [outputs]) = (softmax.finish(), outputs);
    if splits == 1 {
        return rows.store::<D, _>(problem, 0, statistics, first_column, &outputs);
    }
    let m_tile = thread::block_idx_x();
    let partials = Partials::<D>(partials.offset(m_tile * launched_splits * partial_floats(D)));
    partials.store(split, block.count, statistics, first_column, &outputs);
    if grid::is_last_to_arrive(counters.offset(m_tile), splits) {
        partials.merge(problem, block, splits);
    }
}

/// Asks for a `tile` to be brought into L2, which is allowed before the previous kernel has ended.
fn prefetch<H: KvHead, const D: u32>(problem: &Problem, [k, v]: [H; 2], tile: KvTile<D>) {
    if tile.first_key < problem.keys {
        k.prefetch_tile(tile.first_key..problem.keys, tile.k());
        v.prefetch_tile(tile.first_key..problem.keys, tile.v());
    }
}

/// A guess at whether a tile will be read, from before the positions and the mask can be.
fn is_probably_in_use(problem: &Problem, tile: u32) -> bool {
    /// Fetching this many for nothing costs less than waiting for them would.
    const ALWAYS: u32 = 8;
    tile < ALWAYS || !(problem.positions.is_present() || problem.mask.is_present())
}

/// What the blocks that share an M tile leave for the last of them.
#[derive(Clone, Copy)]
struct Partials<const D: u32>(GlobalMut<f32>);

impl<const D: u32> Partials<D> {
    /// A row's `D` sums, which its statistics follow.
    fn row(self, split: u32, row: u32) -> GlobalMut<f32> {
        self.0.offset(split * partial_floats(D) + row * row_floats(D))
    }

    /// Stores a warp's `outputs`, which start at `first_column`, for the first `rows` rows.
    fn store<const FRAGMENTS: usize>(
        self,
        split: u32,
        rows: u32,
        statistics: [Statistics; 2],
        first_column: u32,
        outputs: &AccumulatorTile<FRAGMENTS>,
    ) {
        for half in 0..2 {
            let row = Position::row_in_half(half);
            for fragment in 0..FRAGMENTS {
                let at = Position::of_pair(fragment, half);
                let column = first_column + at.column();
                if row < rows && column < D {
                    self.row(split, row).store_vector(column, outputs.pair(at));
                }
            }
            let has_column_zero = first_column + Position::first_column() == 0;
            if row < rows && has_column_zero {
                self.row(split, row).store_vector::<2>(D, cast(statistics[half]));
            }
        }
    }

    /// Writes the outputs, a [`VECTOR`] to a thread.
    fn merge(self, problem: &Problem, block: BlockRows, splits: u32) {
        let mut vector = thread::thread_idx_x();
        while vector < block.count * D / VECTOR {
            let (row, column) = (VECTOR * vector / D, VECTOR * vector % D);
            let query = block.query(row);
            let sink = problem.sink(query.head);
            let (statistics, sums) = self.add_up(row, column, splits);
            let pairs: [[f32; 2]; 2] = cast(sums.map(|sum| sum * statistics.normalizer(sink)));
            problem.out.store_pairs::<D>(query, pairs.len(), |i| (column + 2 * i as u32, pairs[i]));
            vector += THREADS;
        }
    }

    /// The online softmax once more, with a block in the place of a key. The order is fixed, so it
    /// doesn't matter which block came last.
    fn add_up(self, row: u32, column: u32, splits: u32) -> (Statistics, [f32; VECTOR as usize]) {
        /// Everything else waits for this, so the loads of this many splits are under way at a time.
        const AT_ONCE: usize = 16;
        let (mut merged, mut sums) = (Statistics::NONE, [0.0; VECTOR as usize]);
        for round in 0..splits.div_ceil(AT_ONCE as u32) {
            let split = |i: usize| round * AT_ONCE as u32 + i as u32;
            // Splits past the last repeat it, and get no weight.
            let place = |i: usize| self.row(split(i).min(splits - 1), row);
            let statistics: [Statistics; AT_ONCE] = from_fn(|i| cast(place(i).load_vector::<2>(D)));
            let partial_sums: [[f32; VECTOR as usize]; AT_ONCE] =
                from_fn(|i| place(i).load_vector(column));

            let mut reference = merged.reference;
            for i in 0..AT_ONCE {
                reference = reference.max(statistics[i].reference);
            }
            let correction = merged.raise(reference);
            sums = sums.map(|sum| sum * correction);
            for i in 0..AT_ONCE {
                let is_repeat = split(i) >= splits;
                let weight = if is_repeat { 0.0 } else { merged.weight(statistics[i].reference) };
                merged.sum = fma(weight, statistics[i].sum, merged.sum);
                sums = from_fn(|j| fma(weight, partial_sums[i][j], sums[j]));
            }
        }
        (merged, sums)
    }
}
