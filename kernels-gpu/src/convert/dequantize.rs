//! Blocks to floats. A thread owns a pair of sub-blocks, and decodes it as the matmul kernels do.

use simt::kernel;
use simt::space::{Input, Output};

use super::{Rows, THREADS, Units};
use crate::formats::layout::{Raw, Weights};
use crate::formats::{Format, SUB_BLOCK, unpack, values};

/// Dequantizes rows of `F` to rows of f32s, with a thread for each 32 values.
#[kernel(max_threads = THREADS, F in crate::decodable_formats!)]
pub fn dequantize<F: Format>(input: Rows<F, Input>, output: Rows<f32, Output>, units: Units) {
    let Some((row, pair)) = units.ours() else { return };
    let (blocks, pair) = (Weights::<F, Raw>::at(input.row(row).cast(), 0), pair as u32);
    let (sub_blocks, indices) = (unpack::<F>(blocks.fetch(0, pair), pair), F::sub_blocks(pair));
    for which in 0..2 {
        let target = output.row(row).offset(indices[which] as usize * SUB_BLOCK as usize);
        let values = values::<F>(sub_blocks[which]);
        if target.address().is_multiple_of(16) {
            target.store_vector(0_u32, values);
        } else {
            target.cast().store(0_u32, values);
        }
    }
}
