//! Flash attention: for many queries, scores and outputs are two matmuls, with a softmax between them
//! that never leaves the registers.
//!
//! A block owns 128 rows, and each of its four warps two M tiles of them (with heads of 256, half as
//! many). So a warp needs no other for its softmax, and each fragment of keys or values that it loads
//! serves two `mma`s. Two blocks share a multiprocessor: one can multiply while the other exponentiates.
//!
//! ```text
//!            keys              head size
//!          ┌─────────┐       ┌───────────┐
//! Q · Kᵀ = │ warp 0  │ → ·V  │ warp 0    │  += for each tile
//!          │ …       │       │ …         │
//!          │ warp 3  │       │ warp 3    │
//!          └─────────┘       └───────────┘
//! ```

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile};
use simt::{Tier, grid, kernel, tier, warp};

use super::pipeline::{self, Consumer, Pipeline};
use super::queries::SharedQueries;
use super::rows::{BlockRows, M_TILE, WarpRows};
use super::softmax::Softmax;
use super::source::KvSource;
use super::{Problem, THREADS, WARPS, fragments, mma, steps};

/// The outputs that a thread has registers for.
const MAX_OUTPUTS: u32 = 128;

/// The outputs that a thread has in one M tile, for heads of `size`.
const fn outputs_per_m_tile(size: u32) -> u32 {
    M_TILE * size / warp::SIZE
}

/// The M tiles of a warp, for heads of `size`.
pub(super) const fn m_tiles(size: u32) -> usize {
    if 2 * outputs_per_m_tile(size) <= MAX_OUTPUTS { 2 } else { 1 }
}

/// The rows of a block, for heads of `size`.
pub const fn height(size: u32) -> u32 {
    WARPS * m_tiles(size) as u32 * M_TILE
}

/// The keys in a tile of [`flash_mma`]. Beside [`MAX_OUTPUTS`], there are registers for fewer scores.
const fn tile_keys(size: u32) -> u32 {
    if m_tiles(size) as u32 * outputs_per_m_tile(size) < MAX_OUTPUTS { 64 } else { 32 }
}

/// The shared memory of a block's queries, which follows that of the pipeline.
pub(super) const fn query_bytes(size: u32) -> u32 {
    height(size) * size.next_multiple_of(16) * size_of::<f16>() as u32
}

/// The dynamic shared memory of a block of [`flash_mma`].
pub const fn shared_bytes(size: u32, tier: Tier) -> u32 {
    pipeline::shared_bytes(size, tile_keys(size), tier) + query_bytes(size)
}

/// Launch [`BlockRows::blocks`] for the [`height`]. It may overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, S in crate::kv_sources!, D in [32, 64, 72, 80, 96, 128, 256])]
pub fn flash_mma<S: KvSource, const D: u32>(problem: Problem, k: S, v: S) {
    const {
        assert!(outputs_per_m_tile(D) <= MAX_OUTPUTS, "an M tile's outputs must fit in registers");
        assert!(
            pipeline::fits(D, tile_keys(D), query_bytes(D), Tier::Sm75),
            "the stages and the queries must fit in every card's shared memory"
        );
    }
    with_head_size!(D as SIZE => attend::<
        S,
        SIZE,
        { m_tiles(SIZE) },
        { steps(SIZE) },
        { fragments(SIZE) },
        { steps(tile_keys(SIZE)) },
        { fragments(tile_keys(SIZE)) },
    >(&problem, &k, &v));
}

/// A head and a tile of keys are each counted twice: in steps of 16 where they are the K of a matmul,
/// and in fragments of 8 where they are its N.
fn attend<
    S: KvSource,
    const D: u32,
    const M_TILES: usize,
    const HEAD_STEPS: usize,
    const HEAD_FRAGMENTS: usize,
    const KEY_STEPS: usize,
    const KEY_FRAGMENTS: usize,
>(
    problem: &Problem,
    k: &S,
    v: &S,
) {
    // ANCHOR: kernel
    let (rows, mut pipeline, queries) =
        prologue::<S, D, M_TILES, HEAD_STEPS>(problem, k, v, tile_keys(D));
    let mut softmax = [Softmax::NEW; M_TILES];
    let mut outputs = [AccumulatorTile::<HEAD_FRAGMENTS>::ZERO; M_TILES];

    while pipeline.has_more() {
        let tile = pipeline.next_tile(Consumer::Mma);
        let mut scores = [AccumulatorTile::<KEY_FRAGMENTS>::ZERO; M_TILES];
        mma::add_scores(|m_tile, step| queries.fragment(m_tile, step), tile.k(), D, &mut scores);
        if rows.must_adjust(problem, &tile) {
            for m_tile in 0..M_TILES {
                rows.adjust(problem, &tile, m_tile, &mut scores[m_tile]);
            }
        }
        let weights: [OperandTile<f16, KEY_STEPS>; M_TILES] =
            from_fn(|m_tile| softmax[m_tile].weigh(&scores[m_tile], &mut outputs[m_tile]));
        mma::add_values(&weights, tile.v(), D, &mut outputs);
    }

    for m_tile in 0..M_TILES {
        rows.store(problem, m_tile, softmax[m_tile].finish(), &outputs[m_tile], 0..D);
    }
    // ANCHOR_END: kernel
}

/// How both flash kernels begin: it finds the warp's rows, starts to load the first tile of keys, and
/// meanwhile brings the queries to shared memory.
pub(super) fn prologue<'a, S: KvSource, const D: u32, const M_TILES: usize, const STEPS: usize>(
    problem: &'a Problem,
    k: &S,
    v: &S,
    tile_keys: u32,
) -> (WarpRows<M_TILES>, Pipeline<'a, S::Head, D, M_TILES>, SharedQueries<STEPS>) {
    grid::allow_next();
    let block = BlockRows::new(problem, height(D));
    grid::wait_for_previous();
    let first_row = warp::broadcast_warp_id() * WarpRows::<M_TILES>::COUNT;
    let ends = block.ends(problem);
    let mut rows = WarpRows::new(problem, block, first_row);
    let heads = problem.cache_heads(k, v, block.batch, block.kv_head);
    let pipeline = Pipeline::start(problem, heads, rows, ends, tile_keys);
    let queries = rows.load_queries::<D, STEPS>(problem);
    let after_stages = pipeline::shared_bytes(D, tile_keys, tier());
    (rows, pipeline, SharedQueries::store(&queries, after_stages))
}
