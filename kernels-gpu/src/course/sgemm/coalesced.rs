//! f32 matmul with *coalesced* loads: the lanes of a warp read neighbouring addresses.
//!
//! Both operands run along K, so the lanes must spread along K too. A warp owns one output, lane `l`
//! takes columns `l`, `l + 32`, and so on, and shuffles join the lanes' sums. A load is now 128 bytes
//! in a row, all of them used. But every value is still fetched anew for each output that needs it.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

use crate::matmul::Problem;
use crate::matmul::float::operands::Operand;

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Launch a warp for each output.
#[kernel(max_threads = THREADS)]
pub fn sgemm_coalesced(x: Global<u8>, w: Global<u8>, y: GlobalMut<f32>, problem: Problem) {
    let (x, w) = Operand::both(x, w, problem);
    let (output, n) = (thread::index_1d() / warp::SIZE as usize, problem.n as usize);
    let (token, row) = ((output / n) as u32, (output % n) as u32);
    let (activations, weights) = (x.line(token).values, w.line(row).values);

    let mut share = 0.0;
    for column in (warp::lane_id()..problem.k).step_by(warp::SIZE as usize) {
        share = fma(activations.load(column), weights.load(column), share);
    }
    let sum = warp::sum(share);
    if warp::lane_id() == 0 {
        problem.store(y, token, row, sum);
    }
}
// ANCHOR_END: kernel
