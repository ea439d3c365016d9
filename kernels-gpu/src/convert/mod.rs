//! Conversions between floats and blocks, which give ggml's bytes and values exactly.

pub mod dequantize;
pub mod quantize;
pub mod widen;

use bytemuck::{Pod, Zeroable};
use simt::thread;

/// The threads of a block, in every kernel of this family.
pub const THREADS: u32 = 256;

/// A matrix to convert, cut into pieces. Each thread converts one, in the order of the rows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pieces {
    /// The rows of the matrix.
    pub rows: u64,
    /// The pieces in a row.
    pub per_row: u64,
    /// The bytes from one row of the input to the next.
    pub input_stride: u64,
    /// The bytes from one row of the output to the next.
    pub output_stride: u64,
}

/// Where one thread's piece is.
struct Piece {
    index_in_row: usize,
    /// The byte offset of its row in the input.
    input_row: usize,
    /// The byte offset of its row in the output.
    output_row: usize,
}

impl Pieces {
    /// The calling thread's piece; the last block has threads to spare.
    fn ours(self) -> Option<Piece> {
        let index = thread::index_1d() as u64;
        let row = index / self.per_row;
        (row < self.rows).then(|| Piece {
            index_in_row: (index - row * self.per_row) as usize,
            input_row: (row * self.input_stride) as usize,
            output_row: (row * self.output_stride) as usize,
        })
    }
}
