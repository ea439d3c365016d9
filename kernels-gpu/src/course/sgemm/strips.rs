//! f32 matmul with a *strip of outputs in each thread's registers*.
//!
//! A thread owns 8 tokens of one row. It reads that row's weight from shared memory once, and uses it 8
//! times: 9 loads for 8 multiply-adds, where the rung before had 16. The block's tile grows to 64 by 64.
//!
//! ```text
//! thread 64·a + b   owns tokens 8a, 8a + 1, … 8a + 7   of row b
//! ```
//!
//! Each activation is still loaded for a single multiply-add.

use simt::{fma, kernel, shared_array, thread, warp};

use crate::formats::{Matrix, MatrixMut};
use crate::matmul::schedule::square::tile_corner;

// ANCHOR: kernel
/// The tokens and the rows of a block's tile.
pub const TILE: u32 = 64;
/// The tokens of a thread's strip.
const OWN: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = TILE * TILE / OWN;
/// The columns that are in shared memory at a time.
const STEP: u32 = warp::SIZE;
const PITCH: u32 = STEP + 1;

/// Launch a block for each tile.
#[kernel(max_threads = THREADS)]
pub fn sgemm_strips(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let x_tile = shared_array::<f32, { (TILE * PITCH) as usize }>();
    let w_tile = shared_array::<f32, { (TILE * PITCH) as usize }>();
    let (first_token, first_row) = tile_corner(x.rows, TILE);
    let (own_token, own_row) = (thread::thread_idx_x() / TILE * OWN, thread::thread_idx_x() % TILE);

    let mut sums = [0.0; OWN as usize];
    for first_column in (0..x.columns).step_by(STEP as usize) {
        // There are 64 lines to copy and 16 warps, so each warp copies four.
        for turn in 0..TILE * STEP / THREADS {
            let (line, lane) = (turn * THREADS / STEP + warp::warp_id(), warp::lane_id());
            x_tile.store(
                line * PITCH + lane,
                x.load_or_zero(first_token + line, first_column + lane),
            );
            w_tile
                .store(line * PITCH + lane, w.load_or_zero(first_row + line, first_column + lane));
        }
        thread::sync_threads();
        for column in 0..STEP {
            let weight = w_tile.load(own_row * PITCH + column);
            for t in 0..OWN {
                let activation = x_tile.load((own_token + t) * PITCH + column);
                sums[t as usize] = fma(activation, weight, sums[t as usize]);
            }
        }
        thread::sync_threads();
    }
    for t in 0..OWN {
        y.store(first_token + own_token + t, first_row + own_row, sums[t as usize]);
    }
}
// ANCHOR_END: kernel
