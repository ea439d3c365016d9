//! Copies activations that a kernel can't read as they are: of another type, unaligned, too short, or in
//! another order than the weights' columns. A thread owns a value.

use compat::{Block, BlockQ8_1, f16};
use simt::{Global, GlobalMut, grid, kernel, thread};

use crate::formats::Float;
use crate::formats::kind::{Kind, with_float};
use crate::matmul::Problem;

/// The threads of a block.
pub const THREADS: u32 = 256;

/// Writes tokens of `columns` values, back to back. Value `i` comes from column `sources[i]` of `x`, or
/// from column `i` if there are no `sources`, and is zero if `x` has no such column. Launch enough
/// blocks for a token, for each token. It may overlap the kernel before.
#[kernel(max_threads = THREADS, T in [f32, f16])]
pub fn arrange<T: Float>(
    x: Global<u8>,
    sources: Global<u32>,
    arranged: GlobalMut<u8>,
    problem: Problem,
    columns: u32,
) {
    grid::allow_next();
    let (block, blocks_per_token) = (thread::block_idx_x(), columns.div_ceil(THREADS));
    let token = block / blocks_per_token;
    let column = block % blocks_per_token * THREADS + thread::thread_idx_x();
    if column >= columns {
        return;
    }
    let source = if sources.address() == 0 { column } else { sources.load(column) };
    grid::wait_for_previous();
    let value = if source >= problem.k {
        0.0
    } else if problem.x_kind == Kind::Q8_1 {
        let block = problem.token::<BlockQ8_1>(x, token).offset(source / BlockQ8_1::VALUES as u32);
        let code = block.cast::<i8>().load(4 + source % BlockQ8_1::VALUES as u32);
        block.cast::<f16>().load(0_u32).widen() * f32::from(code)
    } else {
        with_float!(problem.x_kind, X => problem.token::<X>(x, token).load(source).widen())
    };
    arranged.cast::<T>().offset(token as usize * columns as usize).store(column, T::narrow(value));
}
