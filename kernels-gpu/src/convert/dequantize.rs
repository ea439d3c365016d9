//! Blocks to floats. A thread owns a slice, and decodes it as the matmul kernels do.

use simt::{Global, GlobalMut, kernel};

use super::{Pieces, THREADS};
use crate::formats::layout::{Raw, Weights};
use crate::formats::{Format, RUN, unpack, values};

/// Dequantizes rows of `F` to rows of f32s; a piece is 32 values.
#[kernel(max_threads = THREADS, F in crate::decodable_formats!)]
pub fn dequantize<F: Format>(input: Global<u8>, output: GlobalMut<u8>, pieces: Pieces) {
    let Some(piece) = pieces.ours() else { return };
    let slice = piece.index_in_row as u32;
    let packed = Weights::<F, Raw>::new(input.offset(piece.input_row), 0).fetch(0, slice);
    let row = output.offset(piece.output_row).cast::<f32>();
    for (run, index) in unpack::<F>(packed, slice).into_iter().zip(F::runs(slice)) {
        let (target, values) = (row.offset(index as usize * RUN as usize), values::<F>(run));
        if target.address() % 16 == 0 {
            target.store_vector(0_u32, values);
        } else {
            target.cast().store(0_u32, values);
        }
    }
}
