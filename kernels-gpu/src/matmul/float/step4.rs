//! Step 4: *whole warps on a row*, which brings enough threads to hide the wait for memory.
//!
//! Two warps take each of a block's eight rows, and a lane one vector in every 64. All eight rows need the
//! same activations, so the block stages them in shared memory, 4096 at a time. A warp's lanes add up
//! their sums with shuffles, and only the two warps' totals go through shared memory.
//!
//! ```text
//!          vectors 0..32  vectors 32..64  vectors 64..96
//! row 0    warp 0         warp 1          warp 0
//! row 1    warp 2         warp 3          warp 2
//! ```

use compat::f16;
use simt::{kernel, shared_array, thread, warp};

use crate::formats::Matrix;
use crate::formats::marlin::{Plain, VECTOR, dot};
use crate::matmul::epilogue::Epilogue;

/// The rows of a block.
pub const ROWS: u32 = 8;
const ROW_WARPS: u32 = 2;
const ROW_THREADS: u32 = ROW_WARPS * warp::SIZE;
/// The threads of a block.
pub const THREADS: u32 = ROWS * ROW_THREADS;
/// The activations in shared memory: 16 bytes from each thread.
const STAGE: u32 = 8 * THREADS;

// ANCHOR: kernel
/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS, min_blocks = 2)]
pub fn step4(x: Matrix<f16>, w: Plain, y: Epilogue) {
    let staged = shared_array::<f16, { STAGE as usize }>();
    let warp_sums = shared_array::<f32, { (ROWS * ROW_WARPS) as usize }>();
    let (token, own) = (thread::block_idx_y(), thread::thread_idx_x());
    let row = thread::block_idx_x() * ROWS + own / ROW_THREADS;
    let (activations, weights) = (x.row(token), w.row(row));

    let mut partial = 0.0;
    for first in (0..w.columns).step_by(STAGE as usize) {
        let columns = STAGE.min(w.columns - first);
        if 8 * own < columns {
            staged.store_vector::<8>(8 * own, activations.load_vector(first + 8 * own));
        }
        thread::sync_threads();
        for column in (own % ROW_THREADS * VECTOR..columns).step_by((ROW_THREADS * VECTOR) as usize)
        {
            partial += dot(weights.load(first + column), staged.load_vector(column));
        }
        thread::sync_threads();
    }

    let (warp, warp_sum) = (own / warp::SIZE, warp::sum(partial));
    if warp::lane_id() == 0 {
        warp_sums.store(warp, warp_sum);
    }
    thread::sync_threads();
    if own.is_multiple_of(ROW_THREADS) {
        let sum: f32 = (0..ROW_WARPS).map(|i| warp_sums.load(warp + i)).sum();
        y.store(token, row, sum * w.scale);
    }
}
// ANCHOR_END: kernel
