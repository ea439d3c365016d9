//! Copies activations that a kernel can't read as they are: of another type, unaligned, too short, or in
//! another order than the weights' columns. A thread owns a value.

use compat::f16;
use simt::{Global, grid, kernel, thread};

use super::Activations;
use crate::formats::kind::{Kind, with_float};
use crate::formats::{Float, MatrixMut};

/// The threads of a block.
pub const THREADS: u32 = 256;

/// Column `i` of `arranged` comes from column `sources[i]` of `x`, or from column `i` if there are no
/// `sources`, and is zero if `x` has no such column. Launch enough blocks for a token, for each token. It
/// may overlap the kernel before.
#[kernel(max_threads = THREADS, T in [f32, f16])]
pub fn arrange<T: Float>(x: Activations, sources: Global<u32>, arranged: MatrixMut<T>) {
    grid::allow_next();
    let blocks_per_token = arranged.columns.div_ceil(THREADS);
    let token = thread::block_idx_x() / blocks_per_token;
    let column = thread::block_idx_x() % blocks_per_token * THREADS + thread::thread_idx_x();
    if column >= arranged.columns {
        return;
    }
    let source = if sources.address() == 0 { column } else { sources.load(column) };
    grid::wait_for_previous();
    let value = if source >= x.columns() {
        0.0
    } else if x.kind == Kind::Q8_1 {
        let (scale, [codes]) = x.load_q8_1(token, source - source % 4);
        scale * f32::from((codes >> (8 * (source % 4))) as i8)
    } else {
        with_float!(x.kind, X => x.token::<X>(token).load(source).widen())
    };
    arranged.store(token, column, T::narrow(value));
}
