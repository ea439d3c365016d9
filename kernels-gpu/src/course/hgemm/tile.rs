//! Which outputs a block and a warp own.
//!
//! ```text
//!                   rows 0..128, as 16 fragments of 8
//! tokens  0..16     warp 0
//! tokens 16..32     warp 1
//!     ...
//! tokens 112..128   warp 7
//! ```

use simt::tensor::AccumulatorTile;
use simt::warp;

use crate::formats::MatrixMut;

// ANCHOR: tile
/// The tokens and the rows of a block's tile.
pub const TILE: u32 = 128;
/// The warps that multiply. Each owns 16 tokens.
pub const WARPS: u32 = TILE / 16;
/// Their threads.
pub const THREADS: u32 = WARPS * warp::SIZE;
/// The fragments of a warp's sums. Each is 16 tokens by 8 rows.
pub const FRAGMENTS: usize = TILE as usize / 8;

/// A warp's outputs: 64 registers in each lane.
pub type Sums = AccumulatorTile<FRAGMENTS>;

/// Where a block's tile starts.
#[derive(Clone, Copy)]
pub struct Corner {
    /// Its first token.
    pub token: u32,
    /// Its first row of weights.
    pub row: u32,
}

impl Corner {
    /// That of tile `number` of `y`.
    pub fn of_tile(number: u32, y: MatrixMut<f32>) -> Self {
        let token_tiles = y.rows.div_ceil(TILE);
        Self { token: number % token_tiles * TILE, row: number / token_tiles * TILE }
    }

    /// Writes this warp's part of the tile.
    pub fn store(self, y: MatrixMut<f32>, sums: &Sums) {
        let first_token = self.token + 16 * warp::warp_id();
        sums.for_each(|token, row, sum| y.store(first_token + token, self.row + row, sum));
    }
}
// ANCHOR_END: tile
