//! Step 2: *multiply as you unpack*, so that the weights cross memory only as nibbles.
//!
//! A thread owns an output, and walks along its row a word at a time. The lanes of a warp have different
//! rows, so each load of theirs touches 32 cache lines. And a matrix of 4096 rows gives work to 4096
//! threads, on a card that has room for a quarter of a million.

use compat::f16;
use simt::{fma, kernel, thread};

use crate::formats::marlin::{Plain, WORD, unpack};
use crate::formats::{Float, Matrix};
use crate::matmul::epilogue::Epilogue;

/// The threads of a block.
pub const THREADS: u32 = 128;
/// The rows of a block.
pub const ROWS: u32 = THREADS;

// ANCHOR: kernel
/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS)]
pub fn step2(x: Matrix<f16>, w: Plain, y: Epilogue) {
    let (token, row) = (thread::block_idx_y(), thread::index_1d() as u32);
    let (activations, weights) = (x.row(token), w.row(row));

    let mut sum = 0.0;
    for column in (0..w.columns).step_by(WORD as usize) {
        let ([word], group) = weights.load(column);
        let codes = unpack(word, group);
        for i in 0..WORD {
            let weight = group.scale.widen() * codes[i as usize];
            sum = fma(weight, activations.load(column + i).widen(), sum);
        }
    }
    y.store(token, row, sum * w.scale);
}
// ANCHOR_END: kernel
