//! [Flash attention](super::flash) on Hopper: the block's four warps multiply as one warpgroup.
//!
//! `wgmma` takes an M tile from each warp, and leaves its results in the same layout as `mma`. But it
//! reads keys and values straight from shared memory, once for all four warps, and one instruction does
//! the work of 32 `mma`s. It is also asynchronous, so one M tile's softmax hides behind the other's product:
//!
//! ```text
//! tensor cores   Q₀·Kᵀ  Q₁·Kᵀ              P₀·V        P₁·V
//! the warps                     softmax 0   softmax 1
//! ```

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile, TILE_COLUMNS};
use simt::{Tier, kernel, warpgroup};

use super::flash::{m_tiles, prologue, query_bytes};
use super::pipeline::{self, Consumer};
use super::queries::SharedQueries;
use super::softmax::Softmax;
use super::source::AnyCache;
use super::tile::SharedTile;
use super::{Problem, THREADS, fragments, steps};

/// The keys in a tile.
const TILE_KEYS: u32 = 64;
const M_TILES: usize = 2;

type Weights = OperandTile<f16, { steps(TILE_KEYS) }>;
type Scores = AccumulatorTile<{ fragments(TILE_KEYS) }>;

/// The dynamic shared memory of a block, for heads of `size`.
pub const fn shared_bytes(size: u32) -> u32 {
    pipeline::shared_bytes(size, TILE_KEYS, Tier::Sm90a) + query_bytes(size)
}

/// It is for the caches that TMA can't read for [`flash_pingpong`](super::flash_pingpong). Launch it as [`flash_mma`](super::flash::flash_mma), with its own [`shared_bytes`].
#[kernel(tier = Sm90a, max_threads = THREADS, min_blocks = 2, D in [64, 128])]
pub fn flash_wgmma<const D: u32>(problem: Problem, k: AnyCache, v: AnyCache) {
    const {
        assert!(THREADS == warpgroup::SIZE, "a block must be one warpgroup");
        assert!(D.is_multiple_of(TILE_COLUMNS), "a head must be whole panels");
        assert!(m_tiles(D) == M_TILES, "the mainloop takes two M tiles in turn");
        assert!(
            2 * shared_bytes(D) <= Tier::Sm90a.max_shared_bytes(),
            "two blocks must fit in a multiprocessor's shared memory"
        );
    }
    with_head_size!([64, 128] D as SIZE => {
        attend::<SIZE, { steps(SIZE) }, { fragments(SIZE) }>(&problem, &k, &v)
    });
}

fn attend<const D: u32, const HEAD_STEPS: usize, const HEAD_FRAGMENTS: usize>(
    problem: &Problem,
    k: &AnyCache,
    v: &AnyCache,
) {
    let (rows, mut pipeline, queries) =
        prologue::<_, D, M_TILES, HEAD_STEPS>(problem, k, v, TILE_KEYS);
    let mut softmax = [Softmax::NEW; M_TILES];
    let mut outputs = [AccumulatorTile::<HEAD_FRAGMENTS>::ZERO; M_TILES];

    while pipeline.has_more() {
        let tile = pipeline.next_tile(Consumer::Wgmma);
        let mut scores: [Scores; M_TILES] = from_fn(|m_tile| scores(queries, m_tile, tile.k()));
        if rows.must_adjust(problem, &tile) {
            for m_tile in 0..M_TILES {
                rows.adjust(problem, &tile, m_tile, &mut scores[m_tile]);
            }
        }
        let first_weights: Weights = softmax[0].weigh(&scores[0], &mut outputs[0]);
        warpgroup::issue_transposed(&first_weights, tile.v().panel(0), &mut outputs[0]);
        let second_weights: Weights = softmax[1].weigh(&scores[1], &mut outputs[1]);
        warpgroup::issue_transposed(&second_weights, tile.v().panel(0), &mut outputs[1]);
        warpgroup::wait::<0>(&mut outputs);
    }

    for m_tile in 0..M_TILES {
        rows.store(problem, m_tile, softmax[m_tile].finish(), &outputs[m_tile], 0..D);
    }
}

/// `Q · Kᵀ` for one M tile. There are registers for one panel of queries, so each product is waited for.
fn scores<const D: u32, const HEAD_STEPS: usize>(
    queries: SharedQueries<HEAD_STEPS>,
    m_tile: usize,
    k: SharedTile<D>,
) -> Scores {
    const PANEL_STEPS: usize = steps(TILE_COLUMNS);
    let mut scores = Scores::ZERO;
    for panel in 0..HEAD_STEPS / PANEL_STEPS {
        let fragment = |step| queries.fragment(m_tile, panel * PANEL_STEPS + step);
        let q = OperandTile::<f16, PANEL_STEPS>::new(from_fn(fragment));
        warpgroup::issue(&q, k.panel(panel as u32), &mut scores);
        warpgroup::wait::<0>(&mut scores);
    }
    scores
}
