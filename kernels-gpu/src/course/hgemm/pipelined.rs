//! f16 matmul with *asynchronous copies*: two steps are on their way while one is multiplied.
//!
//! What is left is that each warp loads all the weights of a stage into its own registers.

use compat::f16;
use simt::{async_copy, kernel, thread};

use super::stage::{STEP, Stage};
use super::tile::{Corner, Sums, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: kernel
/// Launch a block for each tile, with the shared memory of three stages.
#[kernel(tier = Sm80, max_threads = THREADS)]
pub fn hgemm_pipelined(x: Matrix<f16>, w: Matrix<f16>, y: MatrixMut<f32>) {
    let corner = Corner::of_tile(thread::block_idx_x(), y);
    Stage::start_copies(x, w, corner, 0);
    Stage::start_copies(x, w, corner, 1);

    let mut sums = Sums::ZERO;
    for step in 0..x.columns / STEP {
        // Only the newest group may still be under way, so this thread's copies of `step` have landed.
        async_copy::wait::<1>();
        // Now everyone's have. Everyone has also finished the step before, whose stage is therefore free.
        thread::sync_threads();
        Stage::start_copies(x, w, corner, step + 2);
        Stage::of_step(step).multiply_by_mma(&mut sums);
    }
    corner.store(y, &sums);
}
// ANCHOR_END: kernel
