//! f32 matmul with a *tile of outputs in each thread's registers*.
//!
//! A thread owns 8 tokens by 8 rows. For each column it reads 8 activations and 8 weights from shared
//! memory and multiplies each with each: 64 multiply-adds for 16 loads, where the rung before had
//! 8 for 9. The block's tile grows to 128 by 128, which its threads cover as a square of 16 by 16:
//!
//! ```text
//! thread 16·a + b   owns tokens a, a + 16, … a + 112   and rows b, b + 16, … b + 112
//! ```
//!
//! What is left is waiting: while a block fetches a step, it multiplies nothing.

use core::array::from_fn;

use simt::{Shared, fma, kernel, shared_array, thread};

use crate::formats::{Matrix, MatrixMut};
use crate::matmul::schedule::square::tile_corner;

/// The tokens and the rows of a block's tile.
pub const TILE: u32 = 128;
/// The threads of a block.
pub const THREADS: u32 = SIDE * SIDE;
/// The tokens and the rows of a thread's tile.
const OWN: usize = 8;
/// The threads along each side of the block's tile.
const SIDE: u32 = TILE / OWN as u32;
/// The columns that are in shared memory at a time.
const STEP: u32 = 8;
/// Being odd, it puts neighbouring lines on different banks.
const PITCH: u32 = STEP + 1;
const TILE_VALUES: usize = (TILE * PITCH) as usize;

// ANCHOR: kernel
/// Launch a block for each tile.
#[kernel(max_threads = THREADS)]
pub fn sgemm_registers(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let x_tile = shared_array::<f32, TILE_VALUES>();
    let w_tile = shared_array::<f32, TILE_VALUES>();
    let (first_token, first_row) = tile_corner(x.rows, TILE);
    let (own_token, own_row) = (thread::thread_idx_x() / SIDE, thread::thread_idx_x() % SIDE);

    let mut sums = [[0.0; OWN]; OWN];
    for first_column in (0..x.columns).step_by(STEP as usize) {
        stage(x_tile, x, first_token, first_column);
        stage(w_tile, w, first_row, first_column);
        thread::sync_threads();
        for column in 0..STEP {
            let activations = load_own(x_tile, own_token, column);
            let weights = load_own(w_tile, own_row, column);
            sums = from_fn(|t| from_fn(|r| fma(activations[t], weights[r], sums[t][r])));
        }
        thread::sync_threads();
    }

    for t in 0..OWN {
        let token = first_token + own_token + t as u32 * SIDE;
        if token >= x.rows {
            return;
        }
        for r in 0..OWN {
            y.store(token, first_row + own_row + r as u32 * SIDE, sums[t][r]);
        }
    }
}
// ANCHOR_END: kernel

// ANCHOR: parts
/// Copies a step into shared memory. Neighbouring threads take neighbouring columns.
fn stage(tile: Shared<f32>, operand: Matrix<f32>, first_line: u32, first_column: u32) {
    const LINES_AT_ONCE: u32 = THREADS / STEP;
    let (own_line, column) = (thread::thread_idx_x() / STEP, thread::thread_idx_x() % STEP);
    for pass in 0..TILE / LINES_AT_ONCE {
        let line = own_line + pass * LINES_AT_ONCE;
        let value = operand.load_or_zero(first_line + line, first_column + column);
        tile.store(line * PITCH + column, value);
    }
}

/// One column of this thread's lines.
fn load_own(tile: Shared<f32>, own_line: u32, column: u32) -> [f32; OWN] {
    from_fn(|i| tile.offset(own_line * PITCH).load(i as u32 * SIDE * PITCH + column))
}
// ANCHOR_END: parts
