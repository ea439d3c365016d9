//! The row groups that tensor cores leave out, because their weights don't all fit in an f16.
//!
//! No real model has such weights, so this is written to be right rather than fast. It is launched behind
//! every GEMM on freshly repacked weights, since only the device knows whether there are any. As a rule,
//! all its thread blocks leave at once.
//!
//! A thread block owns a row group, a warp one of its rows, and a lane every 32nd pair.

use simt::{grid, kernel, thread, warp};

use super::exact::add_pair;
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::formats::{Format, PAIR};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::prologue::Activations;

/// The threads of a block.
pub const THREADS: u32 = GROUP_ROWS * warp::SIZE;

/// Tokens of floats must be aligned to 16 bytes. Launch a block for each row group. It may overlap the kernel before.
#[kernel(max_threads = THREADS, F in crate::weight_formats!)]
pub fn wide_range<F: Format>(x: Activations, w: Weights<F, Tiled>, y: Epilogue) {
    grid::allow_next();
    grid::wait_for_previous();
    if y.is_for_tensor_cores(thread::block_idx_x()) {
        return;
    }
    let row = thread::block_idx_x() * GROUP_ROWS + warp::warp_id();
    for token in 0..x.tokens() {
        let mut sum = 0.0;
        for pair in (warp::lane_id()..w.columns / PAIR).step_by(warp::SIZE as usize) {
            sum = add_pair(sum, w, row, pair, |first| x.load_sub_block(token, first));
        }
        let total = warp::sum(sum);
        if warp::lane_id() == 0 {
            y.store(token, row, total);
        }
    }
}
