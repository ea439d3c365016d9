//! f32 matmul with *coalesced* loads: the lanes of a warp read neighbouring addresses.
//!
//! Both operands run along K, so the lanes must spread along K too. A warp owns one output, lane `l`
//! takes columns `l`, `l + 32`, and so on, and shuffles join the lanes' sums. A load is now 128 bytes
//! in a row, all of them used. But every value is still fetched anew for each output that needs it.

use simt::{fma, kernel, thread, warp};

use crate::formats::{Matrix, MatrixMut};

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Launch a warp for each output.
#[kernel(max_threads = THREADS)]
pub fn sgemm_coalesced(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let (output, n) = (thread::index_1d() / warp::SIZE as usize, w.rows as usize);
    let (token, row) = ((output / n) as u32, (output % n) as u32);
    let (activations, weights) = (x.row(token), w.row(row));

    let mut partial = 0.0;
    for column in (warp::lane_id()..x.columns).step_by(warp::SIZE as usize) {
        partial = fma(activations.load(column), weights.load(column), partial);
    }
    let sum = warp::sum(partial);
    if warp::lane_id() == 0 {
        y.store(token, row, sum);
    }
}
// ANCHOR_END: kernel
