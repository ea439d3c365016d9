//! Weights times up to 16 tokens, on tensor cores and in one launch.
//!
//! The other GEMVs keep their tokens in registers, which hold four. A GEMM spends microseconds on packing its
//! activations and on adding up its partial sums, each in a launch of its own. Here the idea is to *split K until a
//! block's activations fit in its shared memory*. It brings them there once, and from then on its warps have nothing to do
//! with one another: each streams its own [stripe](crate::matmul::schedule::split_k) of weights.
//!
//! ```text
//!           a slice of each token ── norm ── narrow ──> shared memory
//!                                                         │
//! warp 0: ring of tiles ── decode ─────────────────────> mma ──> sums ─┐
//! warp 1: ring of tiles ── decode ─────────────────────> mma ──> sums ─┼─ barrier ─> the last slice's block adds up
//!   ..                                                                 ┘
//! ```

use core::array::from_fn;
use core::ops::Range;

use simt::tensor::AccumulatorTile;
use simt::{Shared, async_copy, dynamic_shared, fma, grid, kernel, thread, warp};

use super::copy::Copiers;
use crate::formats::SUPER_BLOCK;
use crate::formats::fragments::{CHUNK, Decoder, Step, group_bytes, has_whole_steps};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::split_k::{self, BlockSums, Partials};
use crate::matmul::fusion::Fusion;
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::staged::{self, Staged};
use crate::matmul::schedule::gemv::MAX_WARPS;
use crate::matmul::schedule::split_k::{BlockWork, Cursor, SplitK};

/// The columns of a warp's tile: a super-block, unless the weights are so wide that fewer are as many bytes.
pub const fn tile_columns<D: Decoder>() -> u32 {
    const MOST_BYTES: u32 = 4 << 10;
    let halves_do = group_bytes::<D>(SUPER_BLOCK) > MOST_BYTES && D::STEP < SUPER_BLOCK;
    if halves_do { SUPER_BLOCK / 2 } else { SUPER_BLOCK }
}

/// The bytes of such a tile.
pub const fn tile_bytes<D: Decoder>() -> u32 {
    group_bytes::<D>(tile_columns::<D>())
}

/// The dynamic shared memory of a block: its warps' rings, its activations, and its sums.
pub fn shared_bytes<D: Decoder>(warps: u32, fragments: u32, schedule: SplitK) -> [u32; 3] {
    [
        warps * schedule.stages * tile_bytes::<D>(),
        schedule.tokens * staged::pitch(schedule.slice_tiles.get() * tile_columns::<D>()),
        schedule.most_groups * split_k::group_bytes(fragments),
    ]
}

// ANCHOR: kernel
/// `x` must be floats, with tokens aligned to 16 bytes, and K whole chunks. Launch the blocks of `schedule` along x, and
/// one for each of its `tokens` along y. Each has an even number of warps, all its [`shared_bytes`], and at most
/// [`MOST_PIECES`](staged::MOST_PIECES) of activations. It may overlap the kernel before.
#[kernel(max_threads = MAX_WARPS * warp::SIZE, D in crate::tensor_formats!, FRAGMENTS in [1, 2])]
pub fn gemv_mma<D: Decoder, const FRAGMENTS: usize>(
    x: Activations,
    w: Weights<D, Tiled>,
    y: Epilogue,
    fusion: Fusion,
    schedule: SplitK,
    partials: Partials,
) {
    const {
        let fits = split_k::group_bytes(FRAGMENTS as u32) <= tile_bytes::<D>();
        assert!(fits, "a warp leaves its last sums where its tiles were");
    }
    grid::allow_next();
    let (warp, warps) = (warp::broadcast_warp_id(), thread::block_dim_x() / warp::SIZE);
    let work = schedule.own_work(fusion.matrices(), w.row_groups());
    let slice = work.columns(w.columns, tile_columns::<D>());
    let [ring_bytes, staged_bytes, _] = shared_bytes::<D>(warps, FRAGMENTS as u32, schedule);
    let (memory, warp_stride) = (dynamic_shared::<u8>(), schedule.stages * tile_bytes::<D>());
    let mut at = work.start(warp);
    let mut ring = Ring {
        w,
        fusion,
        work,
        slice: slice.clone(),
        memory: memory.offset(warp * warp_stride),
        stage: 0,
        next: at,
    };
    // The activations would have to queue behind any more tiles than this.
    ring.refill();
    fusion.norm.prefetch(w.columns);
    grid::wait_for_previous();

    let slice_columns = schedule.slice_tiles.get() * tile_columns::<D>();
    let staged = Staged::new(memory.offset(ring_bytes), schedule.tokens, slice_columns);
    let first_token = thread::block_idx_y() * schedule.tokens;
    staged.fill::<D>(x, fusion.norm, first_token, slice, w.scale * D::FACTOR);
    if schedule.stages > 1 {
        ring.refill();
    }
    thread::sync_threads();

    let of_groups = memory.offset(ring_bytes + staged_bytes);
    let block_sums = BlockSums::<FRAGMENTS> { of_groups, of_warps: memory, warp_stride, work };
    let mut sums = AccumulatorTile::<FRAGMENTS>::ZERO;
    while at.tiles_left > 0 {
        let (tile, columns) = (ring.wait(), ring.columns_of(at));
        if columns > 0 {
            multiply::<D, FRAGMENTS>(
                tile,
                columns,
                staged,
                at.tile * tile_columns::<D>(),
                &mut sums,
            );
        }
        ring.refill();
        at = work.after(at);
        if at.tile == 0 {
            block_sums.finish_group(at.own_group - 1, &sums);
            sums = AccumulatorTile::ZERO;
        }
    }
    block_sums.finish_stripe(warp, &sums);
    block_sums.store_all(y, partials, staged, fusion.norm, w.columns);
}
// ANCHOR_END: kernel

/// Adds the product of a `tile` of `columns`, which starts at `first_column` of the slice, to `sums`.
fn multiply<D: Decoder, const FRAGMENTS: usize>(
    tile: Shared<u8>,
    columns: u32,
    activations: Staged,
    first_column: u32,
    sums: &mut AccumulatorTile<FRAGMENTS>,
) {
    let (tile, mut products) = (Step::<D>::new(tile), AccumulatorTile::<FRAGMENTS>::ZERO);
    for chunk in 0..tile_columns::<D>() / CHUNK {
        if chunk == 0 || has_whole_steps::<D>(tile_columns::<D>()) || chunk * CHUNK < columns {
            let weights = tile.decode(chunk);
            for half in 0..2 {
                for fragment in 0..FRAGMENTS {
                    let pair = 2 * chunk + half as u32;
                    let [first, second] =
                        activations.load_pair::<D>(fragment as u32, first_column, pair);
                    warp::mma(weights[2 * half], first, &mut products[fragment]);
                    warp::mma(weights[2 * half + 1], second, &mut products[fragment]);
                }
            }
        }
    }
    for fragment in 0..FRAGMENTS {
        let factors = activations.factors(fragment as u32, first_column);
        sums[fragment] = from_fn(|i| fma(products[fragment][i], factors[i % 2], sums[fragment][i]));
    }
}

/// A warp's next one or two tiles, on their way into shared memory.
struct Ring<D> {
    w: Weights<D, Tiled>,
    fusion: Fusion,
    work: BlockWork,
    slice: Range<u32>,
    memory: Shared<u8>,
    /// The stage of the oldest tile.
    stage: u32,
    /// The first tile that has not been started.
    next: Cursor,
}

impl<D: Decoder> Ring<D> {
    /// The oldest tile.
    fn wait(&self) -> Shared<u8> {
        if self.work.schedule.stages > 1 {
            async_copy::wait::<1>()
        } else {
            async_copy::wait::<0>()
        }
        warp::sync_warp();
        self.oldest()
    }

    /// Starts the next tile in place of the oldest.
    fn refill(&mut self) {
        let (at, columns) = (self.next, self.columns_of(self.next));
        warp::sync_warp();
        if at.tiles_left > 0 && columns > 0 {
            let (matrix, row_group) = self.work.groups.find(at.own_group);
            let tiles_before = self.slice.start / tile_columns::<D>() + at.tile;
            let rows_before = (row_group * GROUP_ROWS) as usize * self.w.row_bytes as usize;
            let start = self.fusion.matrix(self.w, matrix).start.offset(rows_before);
            let source = start.offset(tiles_before as usize * tile_bytes::<D>() as usize);
            let is_whole = has_whole_steps::<D>(tile_columns::<D>());
            let bytes = if is_whole { tile_bytes::<D>() } else { group_bytes::<D>(columns) };
            Copiers::warp(tile_bytes::<D>()).start(self.oldest(), source, bytes);
        }
        async_copy::commit();
        self.next = self.work.after(at);
        self.stage ^= self.work.schedule.stages - 1;
    }

    /// Fewer than a whole tile's only at the end of a row.
    fn columns_of(&self, at: Cursor) -> u32 {
        (self.slice.end - self.slice.start)
            .saturating_sub(at.tile * tile_columns::<D>())
            .min(tile_columns::<D>())
    }

    fn oldest(&self) -> Shared<u8> {
        self.memory.offset(self.stage * tile_bytes::<D>())
    }
}
