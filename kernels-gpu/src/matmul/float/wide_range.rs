//! The row groups that tensor cores leave out, because their weights don't all fit in an f16.
//!
//! No real model has such weights, so this is written to be right rather than fast. It is launched behind
//! every GEMM on freshly repacked weights, since only the device knows whether there are any. As a rule,
//! all its thread blocks leave at once.
//!
//! A thread block owns a row group, a warp one of its rows, and a lane every 32nd pair.

use simt::{grid, kernel, thread, warp};

use super::exact::add_pair;
use crate::experts::Choices;
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::formats::{Format, PAIR};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::prologue::Activations;

/// The threads of a block.
pub const THREADS: u32 = GROUP_ROWS * warp::SIZE;

/// Tokens of floats must be aligned to 16 bytes. Launch a block for each row group. It may overlap the kernel before.
///
/// If there are `choices`, `w` is all the experts from the `first_expert` on, and `y` has a token for each slot.
#[kernel(max_threads = THREADS, F in crate::weight_formats!)]
pub fn wide_range<F: Format>(
    x: Activations,
    w: Weights<F, Tiled>,
    y: Epilogue,
    choices: Choices,
    first_expert: u32,
) {
    grid::allow_next();
    grid::wait_for_previous();
    if y.is_for_tensor_cores(thread::block_idx_x()) {
        return;
    }
    let row = thread::block_idx_x() * GROUP_ROWS + warp::warp_id();
    let (has_experts, expert) = (choices.experts > 0, first_expert + row / y.rows);
    for token in (0..y.tokens).filter(|&slot| !has_experts || choices.expert(slot) == Ok(expert)) {
        let input = if has_experts { choices.input(token) } else { token };
        let mut sum = 0.0;
        for pair in (warp::lane_id()..w.columns / PAIR).step_by(warp::SIZE as usize) {
            sum = add_pair(sum, w, row, pair, |first| x.load_sub_block(input, first));
        }
        let total = warp::sum(sum);
        if warp::lane_id() == 0 {
            let (y, row) = if has_experts { (y.of_expert(expert), row % y.rows) } else { (y, row) };
            y.store(token, row, total);
        }
    }
}
