//! f32 matmul, written as the formula reads.
//!
//! Thread `i` owns output `i`, and walks along its token and its row. The lanes of a warp have
//! different rows, so each load of theirs touches 32 cache lines, and uses four bytes of each.

use simt::{Global, GlobalMut, fma, kernel, thread};

use crate::matmul::Problem;
use crate::matmul::float::operands::Operand;

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Launch a thread for each output.
#[kernel(max_threads = THREADS)]
pub fn sgemm_naive(x: Global<u8>, w: Global<u8>, y: GlobalMut<f32>, problem: Problem) {
    let (x, w) = Operand::both(x, w, problem);
    let (output, n) = (thread::index_1d(), problem.n as usize);
    let (token, row) = ((output / n) as u32, (output % n) as u32);
    let (activations, weights) = (x.line(token).values, w.line(row).values);

    let mut sum = 0.0;
    for column in 0..problem.k {
        let activation = activations.load(column);
        let weight = weights.load(column);
        sum = fma(activation, weight, sum);
    }
    problem.store(y, token, row, sum);
}
// ANCHOR_END: kernel
