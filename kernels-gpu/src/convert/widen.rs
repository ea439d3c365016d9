//! Plain numbers to f32s. A thread owns a number.

use simt::kernel;
use simt::space::{Input, Output};

use super::{Rows, THREADS, Units};
use crate::formats::Float;

/// Widens rows of `T` to rows of f32s, with a thread for each value.
#[kernel(max_threads = THREADS, T in crate::number_formats!)]
pub fn widen<T: Float>(input: Rows<T, Input>, output: Rows<f32, Output>, units: Units) {
    let Some((row, index)) = units.ours() else { return };
    output.row(row).store(index, input.row(row).load(index).widen());
}
