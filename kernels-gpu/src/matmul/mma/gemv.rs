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

use simt::tensor::AccumulatorTile;
use simt::{Global, Shared, async_copy, dynamic_shared, grid, kernel, thread, warp};

use super::copy::{self, Copiers};
use crate::formats::SUPER_BLOCK;
use crate::formats::fragments::{CHUNK, Decoder, Step, group_bytes, has_whole_steps};
use crate::formats::layout::{Tiled, Weights};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::split_k::{self, BlockSums, Context, Partials};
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
pub const fn shared_bytes(tile_bytes: u32, warps: u32, fragments: u32, schedule: SplitK) -> [u32; 3] {
    [
        warps * schedule.stages * tile_bytes,
        schedule.tokens * staged::pitch(schedule.slice_columns),
        schedule.most_groups * split_k::group_bytes(fragments),
    ]
}

/// `x` must be floats, with tokens aligned to 16 bytes, and K whole chunks. Launch the blocks of `schedule` along x, and
/// one for each of its `tokens` along y. Each has 8 or 16 warps, and all its [`shared_bytes`]. A block's activations must
/// be at most [`THREAD_VALUES`](staged::THREAD_VALUES) for each thread. It may overlap the kernel before.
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
    let work = schedule.own_work(fusion.matrices(), [w.row_groups(), w.columns], tile_columns::<D>());
    let [ring_bytes, staged_bytes, _] = shared_bytes(tile_bytes::<D>(), warps, FRAGMENTS as u32, schedule);
    let (memory, warp_stride) = (dynamic_shared::<u8>(), schedule.stages * tile_bytes::<D>());
    let of_groups = memory.offset(ring_bytes + staged_bytes);
    let block_sums = BlockSums::<FRAGMENTS> { of_groups, of_warps: memory, warp_stride };

    let (mut tile, stages) = (work.start(warp), schedule.stages);
    let mut ring = Ring { w, fusion, work, memory: memory.offset(warp * warp_stride), stages, stage: 0, next: tile };
    let early = fusion.knobs[0].min(stages);
    (0..early).for_each(|_| ring.refill());
    ring.prefetch(fusion.knobs[1]);
    fusion.norm.prefetch(w.columns);
    let staged = Staged::new(memory.offset(ring_bytes), schedule.tokens, schedule.slice_columns, fusion.norm);
    grid::wait_for_previous();
    let first_token = thread::block_idx_y() * schedule.tokens;
    staged.fill::<D>(x, fusion.norm, first_token, work.columns(), || {
        (early..stages).for_each(|_| ring.refill());
    });

    let mut sums = AccumulatorTile::<FRAGMENTS>::ZERO;
    while tile.tiles_left > 0 {
        multiply::<D, FRAGMENTS>(ring.wait(), staged, tile.column, work.tile_columns(tile), &mut sums);
        ring.refill();
        let own_group = tile.own_group;
        tile = work.after(tile);
        if tile.own_group != own_group {
            block_sums.finish_group(own_group, &sums);
            sums = AccumulatorTile::ZERO;
        }
    }
    block_sums.finish_stripe(warp, &sums);

    let (norm, weights_factor) = (fusion.norm, w.scale * D::FACTOR);
    let context = Context { schedule, work, staged, norm, columns: w.columns, weights_factor };
    block_sums.store_all(y, partials, context);
}

/// Adds the product of a tile, which has `columns` from `first_column` of the slice on, to `sums`.
fn multiply<D: Decoder, const FRAGMENTS: usize>(
    tile: Shared<u8>,
    activations: Staged,
    first_column: u32,
    columns: u32,
    sums: &mut AccumulatorTile<FRAGMENTS>,
) {
    let tile = Step::<D>::new(tile);
    for chunk in 0..tile_columns::<D>() / CHUNK {
        if !has_whole_steps::<D>(tile_columns::<D>()) && chunk * CHUNK >= columns {
            continue;
        }
        let weights = tile.decode(chunk);
        for half in 0..2 {
            for fragment in 0..FRAGMENTS {
                let pair = 2 * chunk + half as u32;
                let [first, second] = activations.load_pair::<D>(fragment as u32, first_column, pair);
                warp::mma(weights[2 * half], first, &mut sums[fragment]);
                warp::mma(weights[2 * half + 1], second, &mut sums[fragment]);
            }
        }
    }
}

/// A warp's next few tiles, on their way into shared memory.
struct Ring<D> {
    w: Weights<D, Tiled>,
    fusion: Fusion,
    work: BlockWork,
    memory: Shared<u8>,
    stages: u32,
    /// The stage of the oldest tile.
    stage: u32,
    /// The first tile that has not been started.
    next: Cursor,
}

impl<D: Decoder> Ring<D> {
    /// The oldest tile.
    fn wait(&self) -> Shared<u8> {
        copy::wait_for_oldest(self.stages);
        warp::sync_warp();
        self.oldest()
    }

    /// Starts the next tile in place of the oldest.
    fn refill(&mut self) {
        let (source, bytes) = self.bytes_of(self.next);
        warp::sync_warp();
        Copiers::warp(tile_bytes::<D>()).start(self.oldest(), source, bytes);
        async_copy::commit();
        self.next = self.work.after(self.next);
        self.stage = if self.stage + 1 < self.stages { self.stage + 1 } else { 0 };
    }

    /// Asks for so many of the next `tiles` to be brought into L2.
    fn prefetch(&self, tiles: u32) {
        let mut tile = self.next;
        for _ in 0..tiles.min(tile.tiles_left) {
            let (source, bytes) = self.bytes_of(tile);
            if warp::lane_id() == 0 {
                source.prefetch_bytes(bytes);
            }
            tile = self.work.after(tile);
        }
    }

    fn bytes_of(&self, tile: Cursor) -> (Global<u8>, u32) {
        let (matrix, row_group) = self.work.groups.find(tile.own_group);
        let tiles_before = (self.work.columns().start + tile.column) / tile_columns::<D>();
        let row_group = self.fusion.matrix(self.w, matrix).row_group(row_group);
        let source = row_group.offset(tiles_before as usize * tile_bytes::<D>() as usize);
        (source, group_bytes::<D>(self.work.tile_columns(tile)))
    }

    fn oldest(&self) -> Shared<u8> {
        self.memory.offset(self.stage * tile_bytes::<D>())
    }
}
