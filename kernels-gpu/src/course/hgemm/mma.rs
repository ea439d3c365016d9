//! f16 matmul on *swizzled tiles in shared memory*, from which `ldmatrix` makes fragments.
//!
//! Each operand is now fetched once for a block, in whole lines. But while a step is copied, nothing is
//! multiplied.

use compat::f16;
use simt::{dynamic_shared, kernel, thread};

use super::stage::{STEP, Stage};
use super::tile::{Corner, Sums, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: kernel
/// Launch a block for each tile, with the shared memory of one stage.
#[kernel(max_threads = THREADS)]
pub fn hgemm_mma(x: Matrix<f16>, w: Matrix<f16>, y: MatrixMut<f32>) {
    let (corner, stage) = (Corner::of_tile(thread::block_idx_x(), y), Stage::at(dynamic_shared()));
    let mut sums = Sums::ZERO;
    for step in 0..x.columns / STEP {
        stage.fill(x, w, corner, step, |to, from| {
            let chunk: [f16; 8] = from.load_vector(0_u32);
            to.store_vector(0_u32, chunk);
        });
        thread::sync_threads();
        stage.multiply_by_mma(&mut sums);
        thread::sync_threads();
    }
    corner.store(y, &sums);
}
// ANCHOR_END: kernel
