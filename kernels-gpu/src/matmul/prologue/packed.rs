//! Activations as a GEMM on tensor cores reads them: 16-bit floats, laid out so that a tile comes into
//! shared memory as one plain copy. That is `[tile of tokens][chunk][token][64 values, swizzled]`.

use bytemuck::Pod;
use simt::space::{Input, Space};
use simt::tensor::TILE_ROW_BYTES;
use simt::{Parameter, View};

use crate::formats::fragments::CHUNK;
use crate::matmul::FRAGMENT_TOKENS;

/// The activations that an H100's L2 cache keeps while the weights and the results stream through it.
pub const CACHED_BYTES: u64 = 16 << 20;

/// Such activations, in `T`s. The last tile's tokens past M hold anything.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Packed<T, S = Input> {
    /// The first tile.
    pub start: View<T, S>,
    /// K, which is whole chunks.
    pub columns: u32,
    /// The fragments of tokens in a tile.
    pub fragments: u32,
}

impl<T: Pod, S: Space> Packed<T, S> {
    /// The first byte of tile `index`.
    #[inline]
    pub fn tile(self, index: u32) -> View<u8, S> {
        self.start.cast().offset(index as usize * tile_bytes(self.columns, self.fragments))
    }
}

/// The bytes of one chunk of a tile.
#[inline]
pub const fn chunk_bytes(fragments: u32) -> u32 {
    fragments * FRAGMENT_TOKENS * TILE_ROW_BYTES
}

/// The bytes of a whole tile.
#[inline]
pub const fn tile_bytes(columns: u32, fragments: u32) -> usize {
    (columns / CHUNK) as usize * chunk_bytes(fragments) as usize
}
