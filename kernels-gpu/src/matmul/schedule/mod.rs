//! Which part of a matmul a thread block takes next.
//!
//! | Schedule | For |
//! |---|---|
//! | [`gemv`] | Few tokens: thread blocks share out the rows, and their warps the columns. |
//! | [`split_k`] | Up to 16 tokens: thread blocks share out the columns too, so that each needs only some activations. |
//! | [`stream_k`] | Tensor cores: a fixed number of thread blocks share out the tiles, and split the last ones along K. |
//! | [`grouped`] | The same for experts, whose tiles only the device knows. |
//! | [`square`] | The f32 kernels: a thread block for each tile. |

pub mod gemv;
pub mod grouped;
pub mod split_k;
pub mod square;
pub mod stream_k;

use core::ops::Range;

use simt::Global;

use super::prologue::packed::Packed;
use crate::formats::layout::{Tiled, Weights};

/// Some steps of one tile.
pub struct WorkTile {
    /// The tile's number.
    pub tile: u32,
    /// The steps along K.
    pub steps: Range<u32>,
}

/// Where the packed activations of a tile are.
#[derive(Clone, Copy)]
pub struct Activations {
    /// Its first chunk.
    pub start: Global<u8>,
    /// The bytes from one chunk to the next.
    pub chunk_stride: u32,
}

/// What a GEMM on tensor cores asks of its schedule.
pub trait Schedule: Copy {
    /// Whether the chunks of a tile's activations follow one another without gaps.
    const HAS_PACKED_TILES: bool;

    /// The most row groups in a tile.
    fn row_groups(self) -> u32;
    /// Those of `tile`, of which the last may lie outside the matrix.
    fn row_groups_of(self, _tile: u32) -> u32 {
        self.row_groups()
    }
    /// The calling block's work, in order.
    fn work_tiles(self) -> impl Iterator<Item = WorkTile>;
    /// The first row group of `tile`.
    fn first_group(self, tile: u32) -> u32;
    /// The matrix that this is in, given the one that the kernel was.
    fn weights<F: Copy>(self, tile: u32, w: Weights<F, Tiled>) -> Weights<F, Tiled>;
    /// The tile's part of `x`.
    fn activations<T: bytemuck::Pod>(self, tile: u32, x: Packed<T>) -> Activations;
    /// Its first token, if its tokens are neighbours in the caller's own matrix.
    fn first_token(self, _tile: u32) -> Option<u32> {
        None
    }
}
