//! Attention for decoding: a few queries, whose time is that of reading the cache.
//!
//! A thread block owns 8 or 16 queries, which are the heads that share a head of the cache. That is far too little to fill
//! a card, so the idea is to *split the keys*: each warp takes tiles of 16 by itself, and never waits for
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
mod sums;
mod tiles;

use simt::{GlobalMut, dynamic_shared, grid, kernel, thread, warp};

use self::heads::Heads;
use self::merge::{Partials, partial_floats};
use self::new_tokens::NewTokens;
use self::sums::Sums;
use self::tiles::{TILE_KEYS, Tiles};
use super::rows::BlockRows;
use super::source::AnyCache;
use super::{Problem, steps};

/// The queries in each half of an M tile. A block has one half or both.
pub const HALF: u32 = 8;

/// The most warps of a block, for heads of `size`. More outputs leave registers for fewer.
pub const fn max_warps(size: u32, halves: usize) -> u32 {
    if size * halves as u32 <= 128 { 16 } else { 8 }
}

/// The bytes from one head of `size` to the next in shared memory. The 16 to spare put neighbours on different banks.
const fn pitch(size: u32) -> u32 {
    2 * size + 16
}

/// The shared memory of each warp, for heads of `size`: a tile, and at the end its results.
pub const fn bytes_per_warp(size: u32) -> u32 {
    2 * TILE_KEYS * pitch(size)
}

/// The shared memory that a block needs besides.
pub const fn other_bytes(size: u32, new_tokens: u32) -> u32 {
    heads::shared_bytes(size, new_tokens)
}

/// How many blocks divide these `keys`, if there are at `most` so many.
#[inline]
pub fn splits(keys: u32, most: u32) -> u32 {
    /// Merging costs a trip through memory, in which time one block can read this many.
    const FOR_ONE_BLOCK: u32 = 256;
    /// Once that is paid for, more blocks only load sooner.
    const LEAST: u32 = 64;
    if keys <= FOR_ONE_BLOCK { 1 } else { keys.div_ceil(LEAST).min(most) }
}

/// A cache of any type but F32 will do, if it starts and ends at multiples of 16 bytes. Launch [`BlockRows::blocks`] for one
/// [`HALF`] along x, with [`bytes_per_warp`] and the [`other_bytes`]. With more than one along y, it needs
/// [`partial_floats`] for each block and a counter for each x. It may overlap the kernel before.
#[kernel(max_threads = max_warps(D, 1) * warp::SIZE, D in [64, 80, 96, 128, 256])]
pub fn split_kv<const D: u32>(
    problem: Problem,
    k: AnyCache,
    v: AnyCache,
    new: NewTokens,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    with_head_size!(D as SIZE => {
        attend::<SIZE, 1, { steps(SIZE) }, { heads::lane_pairs(SIZE) }>(&problem, [&k, &v], &new, partials, counters)
    });
}

/// [`split_kv`] with both halves. Turing copies its tiles through registers, and has too few left for that.
#[kernel(tier = Sm80, max_threads = max_warps(D, 2) * warp::SIZE, D in [64, 80, 96, 128, 256])]
pub fn split_kv_wide<const D: u32>(
    problem: Problem,
    k: AnyCache,
    v: AnyCache,
    new: NewTokens,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    with_head_size!(D as SIZE => {
        attend::<SIZE, 2, { steps(SIZE) }, { heads::lane_pairs(SIZE) }>(&problem, [&k, &v], &new, partials, counters)
    });
}

#[inline(always)]
fn attend<const D: u32, const HALVES: usize, const STEPS: usize, const LANE_PAIRS: usize>(
    problem: &Problem,
    caches: [&AnyCache; 2],
    new: &NewTokens,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
) {
    const {
        let fits = partial_floats(D, HALVES) * size_of::<f32>() as u32 <= bytes_per_warp(D);
        assert!(fits, "a warp leaves its results where its tiles were");
    }
    // ANCHOR: kernel
    grid::allow_next();
    let (warp, warps) = (warp::broadcast_warp_id(), thread::block_dim_x() / warp::SIZE);
    let (split, launched_splits) = (thread::block_idx_y(), thread::grid_dim_y());
    let (block, memory) = (BlockRows::new(problem, HALVES as u32 * HALF), dynamic_shared::<u8>());
    let heads =
        Heads::<D, LANE_PAIRS>::new(problem, new, block, memory.offset(warps * bytes_per_warp(D)));
    grid::wait_for_previous();

    let new_index = new.load_index();
    let mut tiles =
        Tiles::<D, HALVES>::new(problem, caches, block, memory.offset(warp * bytes_per_warp(D)));
    let splits = splits(tiles.end(), launched_splits);
    if split >= splits {
        return;
    }
    tiles.take(split + warp * splits, warps * splits);
    let (loaded, new_row) = (heads.load_ahead(), new.row_of(new_index));
    let mut next = tiles.start_next(new, new_row);
    heads.prepare(loaded, new_row);
    thread::sync_threads();

    let mut sums = Sums::<HALVES, STEPS>::new(problem, block, |row| heads.divisor(row));
    while let Some(tile) = next {
        tiles.wait(&tile, |part, token| heads.new_row(part, token));
        sums.add::<D>(problem, |step| heads.queries(step), tiles.memory(), &tile);
        next = tiles.start_next(new, new_row);
    }

    let of_warps =
        Partials::<D, _>::new(memory.cast(), bytes_per_warp(D) / size_of::<f32>() as u32);
    // These are worked out afresh, so that the mainloop needn't keep registers for them.
    sums.store(of_warps, warp::warp_id(), warp::shuffle(block.count, 0));
    thread::sync_threads();
    if splits == 1 {
        return of_warps.finish(problem, block, warps);
    }
    let (m_tile, floats) = (thread::block_idx_x(), partial_floats(D, HALVES));
    let of_blocks =
        Partials::<D, _>::new(partials.offset(m_tile * launched_splits * floats), floats);
    of_warps.merge_into(of_blocks, split, block.count, warps);
    if grid::is_last_to_arrive(counters.offset(m_tile), splits) {
        of_blocks.finish(problem, block, splits);
    }
    // ANCHOR_END: kernel
}
