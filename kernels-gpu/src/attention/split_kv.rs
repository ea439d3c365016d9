//! Attention for decoding: a few queries, whose time is that of reading the cache.
//!
//! A block owns one band of rows, which holds every head that shares a head of the cache. That makes
//! far too few blocks, so the idea is to *split the keys*: of `S` blocks along y, block `s` takes tiles
//! `s`, `s + S`, …, and leaves sums that the last to finish merges. Dealt out in turn, the tiles in
//! use are spread evenly however many they are, and so one launch shape serves a growing cache.
//!
//! Arithmetic is cheap here. Each of the four warps computes all the scores for itself, and then a
//! quarter of the columns, so that they have nothing to exchange.

use core::array::from_fn;

use bytemuck::cast;
use simt::tensor::{Accumulator, Fragment};
use simt::{GlobalMut, fma, grid, kernel, thread, warp};

use super::rows::{BAND, BlockRows, WarpRows};
use super::softmax::{Softmax, Total};
use super::tile::Tile;
use super::walk::{Route, Walk};
use super::{Problem, THREADS, WARPS};

/// The keys in a tile, for heads of `size`: with their values, up to 32 KB.
pub const fn tile_keys(size: u32) -> u32 {
    if size <= 128 { 64 } else { 32 }
}

/// The f32s that a block leaves for a row: its sums, its [`Total`], and a gap for alignment.
const fn row_floats(size: u32) -> u32 {
    size + 4
}

/// The f32s that a block leaves, for heads of `size`.
pub const fn partial_floats(size: u32) -> u32 {
    BAND * row_floats(size)
}

/// Launch [`BlockRows::blocks`] for a [`BAND`] along x, with [`shared_bytes`](super::walk::shared_bytes).
/// With more than one along y, it needs [`partial_floats`] for each block and a counter for each x.
/// It may overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, D in [64, 80, 96, 128, 256])]
pub fn split_kv<const D: u32>(
    problem: Problem,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    let (problem, split, step) = (&problem, thread::block_idx_y(), thread::grid_dim_y());
    grid::allow_next();
    let block = BlockRows::new(problem, BAND);
    if is_probably_in_use(problem, split) {
        let cache = problem.cache(block.batch, block.kv_head);
        Tile::<D>::new(split, tile_keys(D)).prefetch(problem, cache);
    }
    grid::wait_for_previous();
    let (mut rows, ends) = (WarpRows::<1>::new(problem, block, 0), block.ends(problem));
    // Even with no keys, one block has zeros to write.
    let splits = ends[1].div_ceil(tile_keys(D)).min(step).max(1);
    if split >= splits {
        return;
    }
    let route = Route { keys: tile_keys(D), first: split, step, ends, is_for_wgmma: false };
    let mut walk = Walk::<D, 1>::start(problem, rows, route);
    let [queries] = rows.load::<D>(problem);

    let columns = D.div_ceil(WARPS).next_multiple_of(16);
    let (first_column, octets) = (warp::broadcast_warp_id() * columns, columns as usize / 8);
    let (mut softmax, mut sums) = (Softmax::NEW, [[[0.0; 4]; 8]]);
    while walk.has_more() {
        let tile = walk.next_tile();
        let [mut scores] = tile.score(|_, step| Fragment::new(queries[step]));
        if rows.must_adjust(problem, &tile) {
            rows.adjust(problem, &tile, 0, &mut scores);
        }
        let weights = softmax.weigh(&scores[..tile.octets()], &mut sums[0][..octets]);
        tile.add_values(&[weights], [first_column, columns], &mut sums);
    }

    let (totals, sums) = (softmax.finish(), &sums[0][..octets]);
    if splits == 1 {
        return rows.store::<D>(problem, 0, totals, first_column, sums);
    }
    let partials = Partials::<D>(partials.offset(thread::block_idx_x() * step * partial_floats(D)));
    partials.leave(split, block.count, totals, first_column, sums);
    if grid::is_last_to_arrive(counters.offset(thread::block_idx_x()), splits) {
        partials.merge(problem, block, splits);
    }
}

/// A guess at whether a tile will be read, from before the positions and the mask can be.
fn is_probably_in_use(problem: &Problem, tile: u32) -> bool {
    /// Fetching this many for nothing costs less than waiting for them would.
    const ALWAYS: u32 = 8;
    tile < ALWAYS || !(problem.positions.is_present() || problem.mask.is_present())
}

/// What the blocks that share a band leave for the last of them.
#[derive(Clone, Copy)]
struct Partials<const D: u32>(GlobalMut<f32>);

impl<const D: u32> Partials<D> {
    fn row(self, split: u32, row: u32) -> GlobalMut<f32> {
        self.0.offset(split * partial_floats(D) + row * row_floats(D))
    }

    /// Stores a warp's columns of the first `rows` rows.
    fn leave(
        self,
        split: u32,
        rows: u32,
        totals: [Total; 2],
        first_column: u32,
        sums: &[Accumulator],
    ) {
        let first_column = first_column + warp::lane_id() % 4 * 2;
        for half in 0..2 {
            let row = warp::lane_id() / 4 + 8 * half as u32;
            for octet in 0..sums.len() {
                let column = first_column + 8 * octet as u32;
                if row < rows && column < D {
                    let pair: [f32; 2] = from_fn(|i| sums[octet][2 * half + i]);
                    self.row(split, row).store_vector(column, pair);
                }
            }
            if row < rows && first_column == 0 {
                self.row(split, row).store_vector::<2>(D, cast(totals[half]));
            }
        }
    }

    /// Writes the outputs, four to a thread.
    fn merge(self, problem: &Problem, block: BlockRows, splits: u32) {
        let mut quad = thread::thread_idx_x();
        while quad < block.count * D / 4 {
            let (row, column) = (4 * quad / D, 4 * quad % D);
            let query = block.query(row);
            let (sink, (total, sums)) =
                (problem.sink(query.head), self.add_up(row, column, splits));
            let outputs: [[f32; 2]; 2] = cast(sums.map(|sum| sum * total.normalizer(sink)));
            problem.store_pairs(query, D, 2, |i| (column + 2 * i as u32, outputs[i]));
            quad += THREADS;
        }
    }

    /// The online softmax once more, with a block in the place of a key. The order is fixed, so it
    /// doesn't matter which block came last.
    fn add_up(self, row: u32, column: u32, splits: u32) -> (Total, [f32; 4]) {
        /// Everything else waits for this, so many loads are under way at a time.
        const AT_ONCE: usize = 16;
        let (mut total, mut sums) = (Total::NONE, [0.0; 4]);
        for first in (0..splits.div_ceil(AT_ONCE as u32)).map(|round| round * AT_ONCE as u32) {
            let place = |i: usize| self.row((first + i as u32).min(splits - 1), row);
            let totals: [Total; AT_ONCE] = from_fn(|i| cast(place(i).load_vector::<2>(D)));
            let parts: [[f32; 4]; AT_ONCE] = from_fn(|i| place(i).load_vector(column));

            let best = (0..AT_ONCE).fold(total.reference, |best, i| best.max(totals[i].reference));
            let correction = total.raise(best);
            sums = sums.map(|sum| sum * correction);
            for i in 0..AT_ONCE {
                let is_repeat = first + i as u32 >= splits;
                let weight = if is_repeat { 0.0 } else { total.weight(totals[i].reference) };
                total.sum = fma(weight, totals[i].sum, total.sum);
                sums = from_fn(|j| fma(weight, parts[i][j], sums[j]));
            }
        }
        (total, sums)
    }
}
