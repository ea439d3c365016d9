//! f32 matmul, written as the formula reads.
//!
//! Thread `i` owns output `i`, and walks along its token and its row. The lanes of a warp have
//! different rows, so each load of theirs touches 32 cache lines, and uses four bytes of each.

use simt::{fma, kernel, thread};

use crate::formats::{Matrix, MatrixMut};

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Launch a thread for each output.
#[kernel(max_threads = THREADS)]
pub fn sgemm_naive(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let (output, n) = (thread::index_1d(), w.rows as usize);
    let (token, row) = ((output / n) as u32, (output % n) as u32);
    let (activations, weights) = (x.row(token), w.row(row));

    let mut sum = 0.0;
    for column in 0..x.columns {
        let activation = activations.load(column);
        let weight = weights.load(column);
        sum = fma(activation, weight, sum);
    }
    y.store(token, row, sum);
}
// ANCHOR_END: kernel
