//! How the GEMVs share out a matrix.
//!
//! A warp's tile is a row group of 16 rows by a super-block of 256 columns. Thread blocks take the row
//! groups in turn, and a block's warps the super-blocks. So a warp meets the same 256 activations in tile
//! after tile, and can keep them in registers.
//!
//! ```text
//!                super-block 0   super-block 1  ..  super-block 16
//! row group 0    warp 0          warp 1             warp 0           block 0
//! row group 1    warp 0          warp 1             warp 0           block 1
//!   ..
//! row group 132  warp 0          warp 1             warp 0           block 0
//! ```

use simt::{thread, warp};

use crate::formats::SUPER_BLOCK;

/// The most warps in a thread block.
pub const MAX_WARPS: u32 = 16;

/// A part of the weights that one warp multiplies at a time.
#[derive(Clone, Copy)]
pub struct WarpTile {
    /// Its rows.
    pub row_group: u32,
    /// Its columns.
    pub super_block: u32,
}

/// The order of a warp's tiles: a *pass* down all its block's row groups, then on to its next super-block.
#[derive(Clone, Copy)]
pub struct GemvSchedule {
    row_groups: u32,
    /// The row groups of this thread block.
    pub own_groups: u32,
    /// The super-blocks of a row.
    super_blocks: u32,
    /// The warps of a thread block.
    pub warps: u32,
}

impl GemvSchedule {
    /// For a grid with at most a thread block for each row group along x.
    #[inline]
    pub fn new(row_groups: u32, columns: u32) -> Self {
        Self {
            row_groups,
            own_groups: (row_groups - thread::block_idx_x()).div_ceil(thread::grid_dim_x()),
            super_blocks: columns.div_ceil(SUPER_BLOCK),
            warps: thread::block_dim_x() / warp::SIZE,
        }
    }

    /// Where the calling warp starts.
    #[inline]
    pub fn first(self) -> WarpTile {
        WarpTile { row_group: thread::block_idx_x(), super_block: warp::broadcast_warp_id() }
    }

    /// The next tile, whose super-block may be past the end.
    #[inline]
    pub fn after(self, WarpTile { row_group, super_block }: WarpTile) -> WarpTile {
        let row_group = row_group + thread::grid_dim_x();
        if row_group < self.row_groups {
            WarpTile { row_group, super_block }
        } else {
            WarpTile { row_group: thread::block_idx_x(), super_block: super_block + self.warps }
        }
    }

    /// Whether `tile` is not past the end.
    #[inline]
    pub fn has(self, tile: WarpTile) -> bool {
        tile.super_block < self.super_blocks
    }

    /// Which of the matrix's row groups is this block's number `own_group`.
    #[inline]
    pub fn row_group(own_group: u32) -> u32 {
        thread::block_idx_x() + own_group * thread::grid_dim_x()
    }
}
