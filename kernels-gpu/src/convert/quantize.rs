//! Floats to blocks. A thread owns a block, and runs the very quantizer that the CPU does.

use compat::Quantize;
use simt::kernel;
use simt::space::{Input, Output};

use super::{Rows, THREADS, Units};

// ANCHOR: kernel
/// Quantizes rows of f32s to rows of `Q`, with a thread for each 32 values.
#[kernel(max_threads = THREADS, Q in crate::encodable_formats!)]
pub fn quantize<Q: Quantize>(input: Rows<[f32; 32], Input>, output: Rows<Q, Output>, units: Units) {
    let Some((row, index)) = units.ours() else { return };
    let values = input.row(row).load(index);
    output.row(row).store(index, Q::quantize(&values));
}
// ANCHOR_END: kernel
