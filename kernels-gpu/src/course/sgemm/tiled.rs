//! f32 matmul on *tiles in shared memory*, so that a value is fetched once and used 32 times.
//!
//! A block owns 32 tokens by 32 rows, and walks along K in steps of 32. Each thread has two roles:
//!
//! ```text
//!               warp w, lane l
//! copying       column l of token w, and of row w      coalesced, as on the rung before
//! multiplying   the output of token w and row l
//! ```
//!
//! The limit is now shared memory, which is read twice for each multiply-add.

use simt::{fma, kernel, shared_array, thread};

use crate::formats::{Matrix, MatrixMut};
use crate::matmul::schedule::square::tile_corner;

/// The tokens and the rows of a block's tile, and the columns of a step.
pub const TILE: u32 = 32;
/// The threads of a block.
pub const THREADS: u32 = TILE * TILE;
/// A spare value after each line puts the 32 values of a column on 32 different banks.
const PITCH: u32 = TILE + 1;
const TILE_VALUES: usize = (TILE * PITCH) as usize;

// ANCHOR: kernel
/// Launch a block for each tile.
#[kernel(max_threads = THREADS)]
pub fn sgemm_tiled(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let x_tile = shared_array::<f32, TILE_VALUES>();
    let w_tile = shared_array::<f32, TILE_VALUES>();
    let (first_token, first_row) = tile_corner(x.rows, TILE);
    let (warp, lane) = (thread::thread_idx_x() / TILE, thread::thread_idx_x() % TILE);
    let (activations, weights) = (x_tile.offset(warp * PITCH), w_tile.offset(lane * PITCH));

    let mut sum = 0.0;
    for first_column in (0..x.columns).step_by(TILE as usize) {
        x_tile.store(warp * PITCH + lane, x.load_or_zero(first_token + warp, first_column + lane));
        w_tile.store(warp * PITCH + lane, w.load_or_zero(first_row + warp, first_column + lane));
        thread::sync_threads();
        for column in 0..TILE {
            sum = fma(activations.load(column), weights.load(column), sum);
        }
        // No thread may overwrite the tiles while another still reads them.
        thread::sync_threads();
    }
    y.store(first_token + warp, first_row + lane, sum);
}
// ANCHOR_END: kernel
