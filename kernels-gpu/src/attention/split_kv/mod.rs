//! Attention for decoding: a few queries, whose time is that of reading the cache.
//!
//! A thread block owns one M tile, which holds every head that shares a head of the cache. That is far too little to fill
//! a card, so the idea is to *split the keys*: each warp takes [tiles](tiles) of 16 by itself, and never waits for
//! another. The block [merges](merge) what its warps have found.
//!
//! A short context is one block's work. A longer one is split among the blocks along y too, and the last of those to
//! finish merges once more. The kernel decides that by the keys in use, so one launch shape serves a growing cache.
//!
//! ```text
//! tile       0        1        2        3        4        5       ..
//!          block 0  block 1  block 0  block 1  block 0  block 1
//!          warp 0   warp 0   warp 1   warp 1   warp 2   warp 2
//! ```
//!
//! It can also do all that a decoding step does to its [new tokens](new_tokens) between their projection and attention.

mod heads;
pub mod merge;
pub mod new_tokens;
mod tiles;

use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile};
use simt::{GlobalMut, dynamic_shared, grid, kernel, thread, warp};

use self::heads::Heads;
use self::merge::{Partials, partial_floats};
use self::new_tokens::NewTokens;
pub use self::tiles::TILE_KEYS;
use self::tiles::Tiles;
use super::rows::{BlockRows, M_TILE, WarpRows};
use super::softmax::Softmax;
use super::source::AnyCache;
use super::tile::tile_bytes;
use super::{Problem, fragments, mma};

/// The most warps of a block, for heads of `size`. A lane has a sixteenth of the M tile's outputs in its registers.
pub const fn max_warps(size: u32) -> u32 {
    if size <= 128 { 16 } else { 8 }
}

/// The shared memory of each warp, for heads of `size`: a tile, and at the end its results.
pub const fn bytes_per_warp(size: u32) -> u32 {
    let (tile, results) = (tile_bytes(size, TILE_KEYS), partial_floats(size) * size_of::<f32>() as u32);
    if tile > results { tile } else { results }
}

/// The shared memory that a block needs besides.
pub const fn other_bytes(size: u32, new_tokens: u32) -> u32 {
    heads::shared_bytes(size, new_tokens)
}

/// How many blocks of `warps` divide these `keys`, if there are no `more` than so many.
#[inline]
pub fn splits(keys: u32, warps: u32, most: u32, least_keys: u32) -> u32 {
    // Merging costs a trip through memory. Once that is paid for, more blocks only load sooner.
    if keys <= warps * TILE_KEYS { 1 } else { keys.div_ceil(least_keys).min(most) }
}

/// Launch [`BlockRows::blocks`] for an [`M_TILE`] along x, with [`bytes_per_warp`] and the [`other_bytes`]. With more than
/// one along y, it needs [`partial_floats`] for each block and a counter for each x. It may overlap the kernel before.
#[kernel(max_threads = max_warps(D) * warp::SIZE, D in [64, 80, 96, 128, 256])]
pub fn split_kv<const D: u32>(
    problem: Problem,
    k: AnyCache,
    v: AnyCache,
    new: NewTokens,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    with_head_size!(D as SIZE => {
        attend::<SIZE, { fragments(SIZE) }, { heads::lane_pairs(SIZE) }>(&problem, [&k, &v], &new, partials, counters)
    });
}

#[inline(always)]
fn attend<const D: u32, const FRAGMENTS: usize, const LANE_PAIRS: usize>(
    problem: &Problem,
    caches: [&AnyCache; 2],
    new: &NewTokens,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    grid::allow_next();
    let (warp, warps) = (warp::broadcast_warp_id(), thread::block_dim_x() / warp::SIZE);
    let (split, launched_splits) = (thread::block_idx_y(), thread::grid_dim_y());
    let block = BlockRows::new(problem, M_TILE);
    let memory = dynamic_shared::<u8>();
    let heads = Heads::<D, LANE_PAIRS>::new(problem, new, block, memory.offset(warps * bytes_per_warp(D)));
    let mut tiles = Tiles::<D>::new(problem, caches, block, warp * bytes_per_warp(D));
    // Until the positions can be read, the best guess is that the context is short.
    let guessed_splits = if problem.positions.is_present() { 1 } else { launched_splits };
    if split < guessed_splits {
        tiles.prefetch(split + warp * guessed_splits);
    }
    grid::wait_for_previous();

    let (first_head, new_rows) = (heads.load(warp), new.own_row());
    let (mut rows, ends) = (WarpRows::<1>::new(problem, block, 0), block.ends(problem));
    let splits = splits(ends.greatest, warps, launched_splits, new.knob);
    if split >= splits {
        return;
    }
    tiles.start(&rows, ends, new, new_rows, [split + warp * splits, warps * splits]);
    heads.prepare(first_head, new_rows);
    rows.set_query_divisor(heads.divisor(warp::lane_id() % M_TILE));

    let (mut softmax, mut outputs) = (Softmax::NEW, [AccumulatorTile::<FRAGMENTS>::ZERO]);
    while tiles.has_more() {
        let tile = tiles.wait(|which, token| heads.new_row(which, token));
        let [mut scores] = mma::scores::<D, 1, { fragments(TILE_KEYS) }>(|_, step| heads.queries(step), tile.k());
        if rows.must_adjust(problem, &tile) {
            rows.adjust(problem, &tile, 0, &mut scores);
        }
        let weights: OperandTile<f16, 1> = softmax.weigh(&scores, &mut outputs[0]);
        mma::add_values(&[weights], tile.v(), &mut outputs);
        tiles.advance(&rows);
    }

    let of_warps = Partials::<D, _>::new(memory.cast(), bytes_per_warp(D) / size_of::<f32>() as u32);
    of_warps.store(warp, block.count, softmax.finish(), &outputs[0]);
    thread::sync_threads();
    if splits == 1 {
        return of_warps.finish(problem, block, warps);
    }
    let m_tile = thread::block_idx_x();
    let of_blocks = partials.offset(m_tile * launched_splits * partial_floats(D));
    let of_blocks = Partials::<D, _>::new(of_blocks, partial_floats(D));
    of_warps.merge_into(of_blocks, split, block.count, warps);
    if grid::is_last_to_arrive(counters.offset(m_tile), splits) {
        of_blocks.finish(problem, block, splits);
    }
}
