//! [Flash attention](super::flash) for heads of any size: small ones, large ones, and keys that are longer than their values.
//!
//! A tile of 64 keys of 576 columns, with its values, would fill a multiprocessor's shared memory. So the idea is to *take a tile a
//! panel at a time*: 64 columns of its keys, or of its values. The sizes then only say how often a loop runs.
//!
//! ```text
//! a tile    K₀ K₁ K₂ .. K₈            V₀ V₁ V₂ V₃         through a ring of three panels
//!           scores += Q·Kᵀ   softmax  outputs += P·V
//! ```
//!
//! A warp has one M tile, and registers for a *slice* of `COLUMNS` of its outputs. If values are longer, other warps take the other
//! slices, and each works out the scores again. Those are warps of the same block if that has few queries, and otherwise of the
//! blocks along z. With few queries, blocks along y also divide the keys, and a second kernel [`merge`]s what they have found.

pub mod merge;
mod queries;
mod ring;

use core::array::from_fn;
use core::ops::Range;

use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile, Position, TILE_COLUMNS};
use simt::{GlobalMut, grid, kernel, thread, warp};

use self::merge::Part;
use self::queries::Queries;
use self::ring::Ring;
use super::rows::{BlockRows, Ends, M_TILE, WarpRows};
use super::softmax::Softmax;
use super::source::AnyCache;
use super::tile::KvTile;
use super::{Problem, THREADS, WARPS, fragments, mma, steps};

/// The keys in a tile.
pub const TILE_KEYS: u32 = 64;
/// The most numbers in a key or a value. An M tile of such queries fits in every card's shared memory.
pub const MOST_SIZE: u32 = 1024;

type Tile = KvTile<TILE_COLUMNS>;
type Scores = AccumulatorTile<{ fragments(TILE_KEYS) }>;
type Weights = OperandTile<f16, { steps(TILE_KEYS) }>;

/// The dynamic shared memory of a block with `height` queries of `size`.
pub const fn shared_bytes(size: u32, height: u32) -> u32 {
    ring::BYTES + queries::bytes(size, height)
}

/// Both sizes must be multiples of 8. Launch [`BlockRows::blocks`] for the `height`, which is one, two or four M tiles.
/// With more than one block along y, it writes only `partials`. It may overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, COLUMNS in [128, 192])]
pub fn flash_panels<const COLUMNS: u32>(
    problem: Problem,
    k: AnyCache,
    v: AnyCache,
    height: u32,
    partials: GlobalMut<f32>,
) {
    with_head_size!([128, 192] COLUMNS as OWN => {
        attend::<OWN, { fragments(OWN) }>(&problem, [&k, &v], height, partials)
    });
}

#[inline(always)]
fn attend<const COLUMNS: u32, const FRAGMENTS: usize>(
    problem: &Problem,
    [k, v]: [&AnyCache; 2],
    height: u32,
    partials: GlobalMut<f32>,
) {
    grid::allow_next();
    let (block, m_tiles) = (BlockRows::new(problem, height), height / M_TILE);
    let (warp, slices_of_a_block) = (warp::broadcast_warp_id(), WARPS / m_tiles);
    let (first_row, slice_in_block) = (warp % m_tiles * M_TILE, warp / m_tiles);
    let first_slice = thread::block_idx_z() * slices_of_a_block;
    let own_slice = first_slice + slice_in_block;
    let columns = columns_of::<COLUMNS>(problem, first_slice..first_slice + slices_of_a_block);
    // The other warps only help with the loads.
    let has_outputs = first_row < block.count && own_slice * COLUMNS < problem.value_size;
    let queries = Queries::new(problem.key_size, height, first_row);
    grid::wait_for_previous();

    let (first_tile, ends) = own_tiles(block.ends(problem));
    let mut rows = WarpRows::<1>::new(problem, block, first_row);
    let mut tile = rows.first_visible(problem, ends, Tile::new(first_tile, TILE_KEYS));
    let heads = problem.cache_heads(k, v, block.batch, block.kv_head);
    let mut ring = Ring::start(heads, problem.key_size, columns.clone(), ends, &tile);
    queries.load(problem, block, &mut rows);

    let (mut softmax, mut outputs) = (Softmax::NEW, AccumulatorTile::<FRAGMENTS>::ZERO);
    while tile.first_key < ends.greatest {
        let next = rows.first_visible(problem, ends, tile.next());
        let mut scores = [Scores::ZERO];
        for panel in 0..ring.key_panels {
            let (keys, first) = (ring.take(panel, &tile, &next), panel * TILE_COLUMNS);
            if has_outputs {
                let of_step = |_, step| queries.fragment(first, step);
                mma::add_scores(of_step, keys, problem.key_size - first, &mut scores);
            }
        }
        let [mut scores] = scores;
        if has_outputs && rows.must_adjust(problem, &tile) {
            rows.adjust(problem, &tile, 0, &mut scores);
        }
        let seen_in = |half| own_keys_that(half, |at| scores[at] != f32::NEG_INFINITY);
        let seen = if tile.is_masked { [seen_in(0), seen_in(1)] } else { [0; 2] };
        let weights: [Weights; 1] = [softmax.weigh(&scores, &mut outputs)];
        for panel in 0..ring.value_panels {
            let values = ring.take(ring.key_panels + panel, &tile, &next);
            let columns_left = columns.len() as u32 - panel * TILE_COLUMNS;
            if has_outputs {
                with_panel(
                    &mut outputs,
                    panel.wrapping_sub(slice_in_block * COLUMNS / TILE_COLUMNS),
                    |sums| mma::add_values(&weights, values, columns_left, sums),
                );
            }
        }
        let zeroed = if tile.is_masked { ring.zeroed_values() } else { 0 };
        for half in 0..2 {
            if seen[half] & zeroed != 0 {
                softmax.spoil(half);
            }
        }
        tile = next;
    }

    if has_outputs && thread::grid_dim_y() == 1 {
        rows.store(
            problem,
            0,
            softmax.finish(),
            &outputs,
            columns_of::<COLUMNS>(problem, own_slice..own_slice + 1),
        );
    } else if has_outputs {
        let part = Part::<COLUMNS>::new(problem, partials, own_slice, height, thread::grid_dim_y());
        part.store(first_row, softmax.finish(), &outputs);
    }
}

/// The columns of the values that are in some `slices`.
#[inline]
fn columns_of<const COLUMNS: u32>(problem: &Problem, slices: Range<u32>) -> Range<u32> {
    slices.start * COLUMNS..problem.value_size.min(slices.end * COLUMNS)
}

/// This block's first tile, and where its keys end. It may have none.
#[inline]
fn own_tiles(ends: Ends) -> (u32, Ends) {
    let tiles = ends.greatest.div_ceil(TILE_KEYS).div_ceil(thread::grid_dim_y());
    let first_tile = thread::block_idx_y() * tiles;
    (first_tile, Ends { greatest: ends.greatest.min((first_tile + tiles) * TILE_KEYS), ..ends })
}

/// A bit for each key that this lane has a score for in one `half` of an M tile, which says whether it passes the `test`.
#[inline(always)]
fn own_keys_that(half: usize, test: impl Fn(Position) -> bool) -> u32 {
    let mut bits = 0;
    for at in Scores::row_positions(half) {
        bits |= u32::from(test(at)) << (2 * at.fragment + at.element);
    }
    bits
}

/// Has `change` work on one `panel` of the `outputs`, if they have it. A register can't be chosen at run time, so each has its own copy of the code.
#[inline(always)]
fn with_panel<const FRAGMENTS: usize>(
    outputs: &mut AccumulatorTile<FRAGMENTS>,
    panel: u32,
    change: impl Fn(&mut [AccumulatorTile<{ fragments(TILE_COLUMNS) }>; 1]),
) {
    const EACH: usize = fragments(TILE_COLUMNS);
    for candidate in 0..FRAGMENTS / EACH {
        if panel == candidate as u32 {
            let mut sums = [AccumulatorTile::new(from_fn(|i| outputs[candidate * EACH + i]))];
            change(&mut sums);
            for i in 0..EACH {
                outputs[candidate * EACH + i] = sums[0][i];
            }
        }
    }
}
