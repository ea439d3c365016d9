//! Finding a block's part of the two operands.

use simt::{Global, thread};

use crate::matmul::Problem;

/// `x` or `w`. Both run along K, so one type serves for both: a *line* is a token or a row.
#[derive(Clone, Copy)]
pub struct Operand {
    bytes: Global<u8>,
    stride: u64,
    lines: u32,
    columns: u32,
}

impl Operand {
    /// The activations and the weights.
    pub fn both(x: Global<u8>, w: Global<u8>, problem: Problem) -> (Self, Self) {
        (
            Self { bytes: x, stride: problem.x_stride, lines: problem.m, columns: problem.k },
            Self { bytes: w, stride: problem.w_stride, lines: problem.n, columns: problem.k },
        )
    }

    /// Past the edge it gives the last line again, since [`Problem::store`] drops those results.
    pub fn line(self, index: u32) -> Line {
        let offset = index.min(self.lines - 1) as usize * self.stride as usize;
        Line { values: self.bytes.offset(offset).cast(), columns: self.columns }
    }

    /// Whether every line starts at a multiple of 16 bytes.
    pub fn is_aligned(self) -> bool {
        (self.bytes.address() | self.stride as usize).is_multiple_of(16)
    }
}

/// One token or one row.
#[derive(Clone, Copy)]
pub struct Line {
    /// Its first value.
    pub values: Global<f32>,
    columns: u32,
}

impl Line {
    /// Past the end it gives zero, which adds nothing to a sum.
    #[track_caller]
    pub fn load_or_zero(self, column: u32) -> f32 {
        if column < self.columns { self.values.load(column) } else { 0.0 }
    }
}

/// The first token and the first row of this block's square tile of outputs.
///
/// Tiles are counted along the grid's x axis alone, because the other two end at 65535.
pub fn tile_corner(problem: Problem, side: u32) -> (u32, u32) {
    let (block, token_tiles) = (thread::block_idx_x(), problem.m.div_ceil(side));
    (block % token_tiles * side, block / token_tiles * side)
}
