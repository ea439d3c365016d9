//! Plain numbers to f32s. A thread owns a number.

use simt::{Global, GlobalMut, kernel};

use super::{Pieces, THREADS};
use crate::formats::Float;

/// Widens rows of `T` to rows of f32s; a piece is one value.
#[kernel(max_threads = THREADS, T in crate::float_formats!)]
pub fn widen<T: Float>(input: Global<u8>, output: GlobalMut<u8>, pieces: Pieces) {
    let Some(piece) = pieces.ours() else { return };
    let value = input.offset(piece.input_row).cast::<T>().load(piece.index_in_row);
    output.offset(piece.output_row).cast::<f32>().store(piece.index_in_row, value.widen());
}
