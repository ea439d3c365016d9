//! f16 matmul fed by *TMA*: one thread asks for a whole tile, and an `mbarrier` says when it has landed.
//!
//! What is left is the barrier in each step, which makes both warpgroups start and stop together.

use simt::barrier::MBarrier;
use simt::{TensorMap, kernel, shared_array, thread};

use super::stage::{STAGE_BYTES, STAGES, STEP, Stage};
use super::tile::{Corner, Sums, THREADS};
use crate::formats::MatrixMut;

// ANCHOR: kernel
/// Launch a block for each tile, with the shared memory of three stages.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn hgemm_tma(x: TensorMap, w: TensorMap, y: MatrixMut<f32>, columns: u32) {
    let barriers = shared_array::<u64, { STAGES as usize }>();
    let full = |step: u32| MBarrier::at(barriers.offset(step % STAGES));
    let (corner, steps) = (Corner::of_tile(thread::block_idx_x(), y), columns / STEP);
    let is_copier = thread::thread_idx_x() == 0;
    let start_copies = |step: u32| {
        if is_copier && step < steps {
            full(step).arrive_expecting(STAGE_BYTES);
            Stage::of_step(step).fill_by_tma(x, w, corner, step, full(step));
        }
    };

    if is_copier {
        (0..STAGES).for_each(|stage| full(stage).init(1));
    }
    start_copies(0);
    start_copies(1);

    let mut sums = Sums::ZERO;
    for step in 0..steps {
        // Everyone has finished the step before, whose stage is therefore free.
        thread::sync_threads();
        start_copies(step + 2);
        full(step).wait(step / STAGES % 2);
        Stage::of_step(step).multiply_by_wgmma(&mut sums);
    }
    corner.store(y, &sums);
}
// ANCHOR_END: kernel
