//! Step 3: *wide, coalesced loads*.
//!
//! A thread loads 16 bytes at a time, which is a *vector* of 32 weights, and eight neighbouring threads
//! take neighbouring vectors of a row. Together they use the whole of a 128-byte cache line, with one
//! instruction. Each ends with a partial sum of the row, and those meet in shared memory.
//!
//! ```text
//!          vector 0   vector 1  ..  vector 7    vector 8
//! row 0    thread 0   thread 1      thread 7    thread 0
//! row 1    thread 8   thread 9      thread 15   thread 8
//! ```

use compat::f16;
use simt::{kernel, shared_array, thread};

use crate::formats::Matrix;
use crate::formats::marlin::{Plain, VECTOR, dot};
use crate::matmul::epilogue::Epilogue;

/// The threads of a block.
pub const THREADS: u32 = 128;
const ROW_THREADS: u32 = 8;
/// The rows of a block.
pub const ROWS: u32 = THREADS / ROW_THREADS;

// ANCHOR: kernel
/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS)]
pub fn step3(x: Matrix<f16>, w: Plain, y: Epilogue) {
    let (partials, own) = (shared_array::<f32, { THREADS as usize }>(), thread::thread_idx_x());
    let (token, row) = (thread::block_idx_y(), thread::block_idx_x() * ROWS + own / ROW_THREADS);
    let (activations, weights) = (x.row(token), w.row(row));

    let mut partial = 0.0;
    for column in (own % ROW_THREADS * VECTOR..w.columns).step_by((ROW_THREADS * VECTOR) as usize) {
        let vector = weights.load(column);
        partial += dot(vector, activations.load_vector(column));
    }

    partials.store(own, partial);
    thread::sync_threads();
    if own.is_multiple_of(ROW_THREADS) {
        let sum: f32 = (0..ROW_THREADS).map(|i| partials.load(own + i)).sum();
        y.store(token, row, sum * w.scale);
    }
}
// ANCHOR_END: kernel
