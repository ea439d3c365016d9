//! Decodes tiled weights of a rare format to tiled f16s, a part at a time just before a GEMM.
//!
//! That costs a trip through the L2 cache, but one small kernel gives such a format all the tensor-core kernels of
//! F16. A thread owns a pair, and neighbouring threads take neighbouring rows, so that their loads and their stores are side
//! by side.

use core::array::from_fn;

use compat::f16;
use simt::space::Output;
use simt::tensor::Element;
use simt::{grid, kernel, thread};

use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::formats::{Format, PAIR, SUB_BLOCK, unpack, values};

/// The threads of a block.
pub const THREADS: u32 = 256;

/// `halves` gets the values in the format's [unit](Format::UNIT), in which none is too small for an f16. Launch a thread for
/// each pair of each row of whole row groups. It may overlap the kernel before, but the next must not overlap it.
#[kernel(max_threads = THREADS, F in crate::rare_formats!)]
pub fn expand<F: Format>(source: Weights<F, Tiled>, halves: Weights<f16, Tiled, Output>) {
    const { assert!(!F::HAS_WIDE_SCALES, "its values must be multiples of the least f16") };
    let (index, pairs) = ((thread::index_1d() / GROUP_ROWS as usize) as u32, source.columns / PAIR);
    let (group, pair) = (index / pairs, index % pairs);
    let row = group * GROUP_ROWS + thread::thread_idx_x() % GROUP_ROWS;
    grid::wait_for_previous();
    if group >= source.row_groups() {
        return;
    }

    let sub_blocks = unpack::<F>(source.streamed().fetch(row, pair), pair);
    for which in 0..2 {
        let values = values::<F>(sub_blocks[which]).map(|value| value * (1.0 / F::UNIT));
        let first_column = F::sub_blocks(pair)[which] * SUB_BLOCK;
        for field in 0..2 {
            let two =
                |i: usize| f16::pack(values[8 * field + 2 * i], values[8 * field + 2 * i + 1]);
            let place = halves.float(row, first_column + 8 * field as u32);
            place.cast().store_vector(0_u32, from_fn::<u32, 4, _>(two));
        }
    }
}
