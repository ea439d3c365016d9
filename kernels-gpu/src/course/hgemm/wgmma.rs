//! f16 matmul with *`wgmma`*, which reads the weights from shared memory once for four warps.
//!
//! What is left is that every thread works out the addresses of eight copies in each step.

use compat::f16;
use simt::barrier::fence_async;
use simt::{async_copy, kernel, thread};

use super::stage::{STEP, Stage};
use super::tile::{Corner, Sums, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: kernel
/// Launch a block for each tile, with the shared memory of three stages.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn hgemm_wgmma(x: Matrix<f16>, w: Matrix<f16>, y: MatrixMut<f32>) {
    let corner = Corner::of_tile(thread::block_idx_x(), y);
    Stage::start_copies(x, w, corner, 0);
    Stage::start_copies(x, w, corner, 1);

    let mut sums = Sums::ZERO;
    for step in 0..x.columns / STEP {
        async_copy::wait::<1>();
        // Without this, the tensor cores might not see what this thread has copied.
        fence_async();
        thread::sync_threads();
        Stage::start_copies(x, w, corner, step + 2);
        Stage::of_step(step).multiply_by_wgmma(&mut sums);
    }
    corner.store(y, &sums);
}
// ANCHOR_END: kernel
