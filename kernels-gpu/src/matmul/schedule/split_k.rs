//! How [`gemv_mma`](crate::matmul::mma::gemv) shares out a matrix.
//!
//! If every thread block read all of 16 tokens, the activations would be more traffic than the weights. So K is cut
//! into *slices*, and a block takes one slice of some row groups. Its warps take equal stripes of that, as in
//! [stream-K](super::stream_k): so all have work however few row groups there are.
//!
//! ```text
//!                slice 0                                  slice 1
//! row group 0    warp 0  warp 0  warp 0  warp 1           warp 0  warp 0  ..        blocks 0 and 1
//! row group 1    ..                                                                 blocks 2 and 3
//! row group 66   warp 1  warp 1  warp 2  warp 2           warp 1  warp 1  ..        blocks 0 and 1
//! ```

use core::ops::Range;

use simt::{Parameter, thread, warp};

use super::gemv::BlockGroups;
use crate::divisor::Divisor;

/// How the host has cut a matrix. Along x, the grid has a block for each slice of each of `row_blocks`.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct SplitK {
    /// How many slices there are.
    pub slices: Divisor,
    /// The columns in each but the last, which are whole tiles.
    pub slice_columns: u32,
    /// How many blocks share the row groups of a slice. Each has at least one.
    pub row_blocks: u32,
    /// The most row groups that a block has, of all matrices together.
    pub most_groups: u32,
    /// The tokens of a block, which are a power of two.
    pub tokens: u32,
    /// The tiles that a warp has under way.
    pub stages: u32,
}

/// The part that one thread block has. Its tiles are numbered along each row group in turn.
#[derive(Clone, Copy)]
pub struct BlockWork {
    /// Its number among the blocks of its slice.
    pub row_block: u32,
    /// Its row groups.
    pub groups: BlockGroups,
    /// The number of its slice.
    pub slice: u32,
    first_column: u32,
    columns: u32,
    tile_columns: u32,
    /// The tiles along a row group.
    group_tiles: u32,
    /// The tiles of a warp.
    stripe: u32,
}

/// A warp's place in its stripe.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// Among the block's row groups.
    pub own_group: u32,
    /// In the slice.
    pub column: u32,
    /// The tiles from this one on.
    pub tiles_left: u32,
}

impl SplitK {
    /// That of this block, given the `row_groups` and `columns` of each of the `matrices`.
    #[inline]
    pub fn own_work(self, matrices: u32, [row_groups, columns]: [u32; 2], tile_columns: u32) -> BlockWork {
        let (row_block, slice) = self.slices.divide(thread::block_idx_x());
        let groups = BlockGroups::new(row_groups, matrices, row_block, self.row_blocks);
        let first_column = slice * self.slice_columns;
        let columns = self.slice_columns.min(columns - first_column);
        let group_tiles = columns.div_ceil(tile_columns);
        let stripe = (groups.count * group_tiles).div_ceil(thread::block_dim_x() / warp::SIZE);
        BlockWork { row_block, groups, slice, first_column, columns, tile_columns, group_tiles, stripe }
    }
}

impl BlockWork {
    /// Those of its slice.
    #[inline]
    pub fn columns(self) -> Range<u32> {
        self.first_column..self.first_column + self.columns
    }

    /// Where `warp` starts.
    #[inline]
    pub fn start(self, warp: u32) -> Cursor {
        let (first, all) = (warp * self.stripe, self.groups.count * self.group_tiles);
        Cursor {
            own_group: first / self.group_tiles,
            column: first % self.group_tiles * self.tile_columns,
            tiles_left: all.saturating_sub(first).min(self.stripe),
        }
    }

    /// The next tile, or the end of the stripe.
    #[inline]
    pub fn after(self, Cursor { own_group, column, tiles_left }: Cursor) -> Cursor {
        let (column, tiles_left) = (column + self.tile_columns, tiles_left.saturating_sub(1));
        if column < self.columns {
            Cursor { own_group, column, tiles_left }
        } else {
            Cursor { own_group: own_group + 1, column: 0, tiles_left }
        }
    }

    /// The columns of the tile `at` a cursor: fewer at the end of a row, and none past the stripe.
    #[inline]
    pub fn tile_columns(self, at: Cursor) -> u32 {
        if at.tiles_left > 0 { self.tile_columns.min(self.columns - at.column) } else { 0 }
    }

    /// The warps whose stripes end inside a row group.
    #[inline]
    pub fn warps_that_end_in(self, own_group: u32) -> Range<u32> {
        let first_tile = own_group * self.group_tiles;
        first_tile / self.stripe..(first_tile + self.group_tiles - 1) / self.stripe
    }
}
