//! Conversions: between floats and blocks, which give ggml's bytes and values exactly, and between layouts.

pub mod dequantize;
pub mod expand;
pub mod quantize;
pub mod repack;
pub mod widen;

use bytemuck::{Pod, Zeroable};
use simt::space::Space;
use simt::{Parameter, View, thread};

/// The threads of a block, in the kernels that take [`Units`].
pub const THREADS: u32 = 256;

/// Rows of `T`s, of which there can be more than 32 bits count.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Rows<T, S> {
    /// The first one.
    pub start: View<T, S>,
    /// The bytes from one to the next.
    pub stride: u64,
}

impl<T: Pod, S: Space> Rows<T, S> {
    fn row(self, index: usize) -> View<T, S> {
        self.start.cast::<u8>().offset(index * self.stride as usize).cast()
    }
}

/// The size of a matrix, in the units that one thread converts. Threads take them in the order of the rows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Units {
    /// The rows of the matrix.
    pub rows: u64,
    /// The units in a row.
    pub per_row: u64,
}

impl Units {
    /// The row of the calling thread's unit, and its index there. The last block has threads to spare.
    fn ours(self) -> Option<(usize, usize)> {
        let (index, per_row) = (thread::index_1d(), self.per_row as usize);
        let row = index / per_row;
        (row < self.rows as usize).then(|| (row, index - row * per_row))
    }
}
