//! Step 3: *wide, coalesced loads*.
//!
//! A thread loads 16 bytes at a time, which is a *slice* of 32 weights, and eight neighbouring threads
//! take neighbouring slices of a row. Together they use the whole of a 128-byte cache line, with one
//! instruction. Each ends with a share of the row's sum, and the shares meet in shared memory.
//!
//! ```text
//!          slice 0    slice 1   ..  slice 7     slice 8
//! row 0    thread 0   thread 1      thread 7    thread 0
//! row 1    thread 8   thread 9      thread 15   thread 8
//! ```

use compat::f16;
use simt::{Global, kernel, shared_array, thread};

use crate::formats::SLICE;
use crate::formats::marlin::{Plain, dot};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;

/// The threads of a block.
pub const THREADS: u32 = 128;
const ROW_THREADS: u32 = 8;
/// The rows of a block.
pub const ROWS: u32 = THREADS / ROW_THREADS;

// ANCHOR: kernel
/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS)]
pub fn step3(x: Global<u8>, w: Plain, y: Output, problem: Problem) {
    let (shares, own) = (shared_array::<f32, { THREADS as usize }>(), thread::thread_idx_x());
    let (token, row) = (thread::block_idx_y(), thread::block_idx_x() * ROWS + own / ROW_THREADS);
    let (activations, weights) =
        (problem.token::<f16>(x, token), w.row([problem.n, problem.k], row));

    let mut share = 0.0;
    for column in (own % ROW_THREADS * SLICE..problem.k).step_by((ROW_THREADS * SLICE) as usize) {
        let slice = weights.load(column);
        share += dot(slice, activations.load_vector(column));
    }

    shares.store(own, share);
    thread::sync_threads();
    if own.is_multiple_of(ROW_THREADS) {
        let sum: f32 = (0..ROW_THREADS).map(|i| shares.load(own + i)).sum();
        y.store(token, row, sum * problem.w_scale);
    }
}
// ANCHOR_END: kernel
