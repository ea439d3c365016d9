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

use simt::{Parameter, thread};

use super::gemv::BlockGroups;
use crate::divisor::Divisor;

/// How the host has cut a matrix. Along x, the grid has a block for each slice of each of `row_blocks`.
///
/// A block's tiles are numbered along each row group in turn. All blocks count as many to a row group, so in the last
/// slice some may be empty.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct SplitK {
    /// How many slices there are.
    pub slices: Divisor,
    /// The tiles along each.
    pub slice_tiles: Divisor,
    /// The tiles of a warp.
    pub stripe: Divisor,
    /// How many blocks share the row groups of a slice. Each has at least one.
    pub row_blocks: Divisor,
    /// The most row groups that a block has, of all matrices together.
    pub most_groups: u32,
    /// The tokens of a block, which are a power of two.
    pub tokens: u32,
    /// The tiles that a warp has under way: one or two.
    pub stages: u32,
}

/// The part that one thread block has.
#[derive(Clone, Copy)]
pub struct BlockWork {
    /// Of the whole grid.
    pub schedule: SplitK,
    /// Its number among the blocks of its slice.
    pub row_block: u32,
    /// Its row groups.
    pub groups: BlockGroups,
    /// The number of its slice.
    pub slice: u32,
}

/// A warp's place in its stripe.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// Among the block's row groups.
    pub own_group: u32,
    /// Along the slice.
    pub tile: u32,
    /// The tiles from this one on. Past the end it is negative.
    pub tiles_left: i32,
}

impl SplitK {
    /// That of this block, given the `row_groups` of each of the `matrices`.
    #[inline]
    pub fn own_work(self, matrices: u32, row_groups: u32) -> BlockWork {
        let (row_block, slice) = self.slices.divide(thread::block_idx_x());
        let own_groups = self.row_blocks.quotient(row_groups - 1 - row_block) + 1;
        let groups = BlockGroups::new(own_groups, matrices, row_block, self.row_blocks.get());
        BlockWork { schedule: self, row_block, groups, slice }
    }
}

impl BlockWork {
    /// Those of its slice, in rows of `columns` and tiles of `tile_columns`.
    #[inline]
    pub fn columns(self, columns: u32, tile_columns: u32) -> Range<u32> {
        let slice_columns = self.schedule.slice_tiles.get() * tile_columns;
        self.slice * slice_columns..columns.min((self.slice + 1) * slice_columns)
    }

    /// Where `warp` starts.
    #[inline]
    pub fn start(self, warp: u32) -> Cursor {
        let SplitK { slice_tiles, stripe, .. } = self.schedule;
        let (first, all) = (warp * stripe.get(), self.groups.count * slice_tiles.get());
        let (own_group, tile) = slice_tiles.divide(first);
        Cursor { own_group, tile, tiles_left: all.saturating_sub(first).min(stripe.get()) as i32 }
    }

    /// The next tile, or the end of the stripe.
    #[inline]
    pub fn after(self, Cursor { own_group, tile, tiles_left }: Cursor) -> Cursor {
        if tile + 1 < self.schedule.slice_tiles.get() {
            Cursor { own_group, tile: tile + 1, tiles_left: tiles_left - 1 }
        } else {
            Cursor { own_group: own_group + 1, tile: 0, tiles_left: tiles_left - 1 }
        }
    }

    /// The warps whose stripes end inside a row group.
    #[inline]
    pub fn warps_that_end_in(self, own_group: u32) -> Range<u32> {
        let SplitK { slice_tiles, stripe, .. } = self.schedule;
        let first_tile = own_group * slice_tiles.get();
        stripe.quotient(first_tile)..stripe.quotient(first_tile + slice_tiles.get() - 1)
    }
}
