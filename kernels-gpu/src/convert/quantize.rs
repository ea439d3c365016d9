//! Floats to blocks. A thread owns a block, and runs the very quantizer that the CPU does.

use compat::Quantize;
use simt::{Global, GlobalMut, kernel};

use super::{Pieces, THREADS};

// ANCHOR: kernel
/// Quantizes rows of f32s to rows of `Q`; a piece is 32 values.
#[kernel(max_threads = THREADS, Q in crate::encodable_formats!)]
pub fn quantize<Q: Quantize>(input: Global<u8>, output: GlobalMut<u8>, pieces: Pieces) {
    let Some(piece) = pieces.ours() else { return };
    let values = input.offset(piece.input_row).cast::<[f32; 32]>().load(piece.index_in_row);
    output.offset(piece.output_row).cast::<Q>().store(piece.index_in_row, Q::quantize(&values));
}
// ANCHOR_END: kernel
