//! One step of both operands in shared memory, and the ways to fill it and to multiply it.

use core::array::from_fn;

use compat::f16;
use simt::barrier::MBarrier;
use simt::tensor::{Fragment, OperandTile, SwizzledTile};
use simt::{Global, Shared, TensorMap, async_copy, dynamic_shared, thread, warp, warpgroup};

use super::tile::{Corner, FRAGMENTS, Sums, THREADS, TILE};
use crate::formats::Matrix;

// ANCHOR: stage
/// The columns of a step. A line of a tile is then 128 bytes, or eight chunks of 16.
pub const STEP: u32 = 64;
/// The bytes of a stage: a tile of tokens, and one of weights.
pub const STAGE_BYTES: u32 = 2 * TILE * STEP * size_of::<f16>() as u32;

/// The shared memory of one step.
#[derive(Clone, Copy)]
pub struct Stage {
    x: Shared<f16>,
    w: Shared<f16>,
}

/// Where a swizzled `tile` keeps the eight values of a `chunk` of a `line`.
pub fn chunk_in(tile: Shared<f16>, line: u32, chunk: u32) -> Shared<f16> {
    tile.offset(line * STEP + (chunk ^ (line % 8)) * 8)
}
// ANCHOR_END: stage

/// The stages of the rungs that copy ahead.
pub const STAGES: u32 = 3;

impl Stage {
    // ANCHOR: at
    /// The stage that begins at `start`.
    pub fn at(start: Shared<u8>) -> Self {
        Self { x: start.cast(), w: start.cast().offset(TILE * STEP) }
    }
    // ANCHOR_END: at

    // ANCHOR: of_step
    /// The one of the [`STAGES`] that holds this step.
    pub fn of_step(step: u32) -> Self {
        Self::at(dynamic_shared::<u8>().offset(step % STAGES * STAGE_BYTES))
    }

    /// Has the block start to copy a step, unless that is past the end, and makes a group of the copies.
    pub fn start_copies(x: Matrix<f16>, w: Matrix<f16>, corner: Corner, step: u32) {
        if step < x.columns / STEP {
            Self::of_step(step).fill(x, w, corner, step, |to, from| async_copy::start(to, from));
        }
        async_copy::commit();
    }
    // ANCHOR_END: of_step

    // ANCHOR: fill
    /// Has the block `copy` a step, 16 bytes at a time. Eight neighbouring threads take one line.
    pub fn fill(
        self,
        x: Matrix<f16>,
        w: Matrix<f16>,
        corner: Corner,
        step: u32,
        copy: impl Fn(Shared<f16>, Global<f16>),
    ) {
        const LINES_AT_ONCE: u32 = THREADS / 8;
        let (own_line, chunk) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
        let column = step * STEP + 8 * chunk;
        for turn in 0..TILE / LINES_AT_ONCE {
            let line = turn * LINES_AT_ONCE + own_line;
            copy(chunk_in(self.x, line, chunk), x.row(corner.token + line).offset(column));
            copy(chunk_in(self.w, line, chunk), w.row(corner.row + line).offset(column));
        }
    }
    // ANCHOR_END: fill

    // ANCHOR: fill_by_tma
    /// Has TMA copy a step, and count its [`STAGE_BYTES`] on the barrier `full`. One thread calls this.
    pub fn fill_by_tma(
        self,
        x: TensorMap,
        w: TensorMap,
        corner: Corner,
        step: u32,
        full: MBarrier,
    ) {
        full.copy_tile(SwizzledTile::new(self.x), x, corner.token, step * STEP);
        full.copy_tile(SwizzledTile::new(self.w), w, corner.row, step * STEP);
    }
    // ANCHOR_END: fill_by_tma

    /// Its tokens and its weights.
    pub fn tiles(self) -> [SwizzledTile<f16>; 2] {
        [self.x, self.w].map(SwizzledTile::new)
    }

    // ANCHOR: multiply
    /// This warp's 16 tokens, as four A operands of 16 columns each.
    fn own_tokens(self) -> OperandTile<f16, 4> {
        let token = 16 * warp::warp_id() + warp::lane_id() % 16;
        OperandTile::new(from_fn(|quarter| {
            let chunk = 2 * quarter as u32 + warp::lane_id() / 16;
            Fragment::new(warp::load_matrices(chunk_in(self.x, token, chunk)))
        }))
    }

    /// Adds this step's products to a warp's sums.
    pub fn multiply_by_mma(self, sums: &mut Sums) {
        let (tokens, weights) = (self.own_tokens(), SwizzledTile::new(self.w));
        for half in 0..2 {
            for fragment in 0..FRAGMENTS {
                let [left, right] = weights.load_b(fragment as u32, half as u32);
                warp::mma(tokens[2 * half], left, &mut sums[fragment]);
                warp::mma(tokens[2 * half + 1], right, &mut sums[fragment]);
            }
        }
    }
    // ANCHOR_END: multiply

    // ANCHOR: multiply_by_wgmma
    /// The same, for the four warps of a warpgroup together.
    pub fn multiply_by_wgmma(self, sums: &mut Sums) {
        let tokens = self.own_tokens();
        warpgroup::issue(&tokens, SwizzledTile::new(self.w), sums);
        warpgroup::wait::<0>(sums);
    }
    // ANCHOR_END: multiply_by_wgmma
}
