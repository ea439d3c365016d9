//! Blocks to floats. A thread owns a slice, and decodes it as the matmul kernels do.

use core::array::from_fn;

use simt::{Global, GlobalMut, kernel};

use super::{Pieces, THREADS};
use crate::format::{Format, RUN, Run, unpack};
use crate::layout::{Raw, Weights};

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

fn values<F: Format>(run: Run) -> [f32; RUN as usize] {
    from_fn(|i| {
        let scaled = run.scale * f32::from(run.codes[i / 4].to_le_bytes()[i % 4] as i8);
        // Adding a zero instead would turn −0 into +0, which ggml doesn't.
        if F::HAS_MIN { scaled + run.min } else { scaled }
    })
}
