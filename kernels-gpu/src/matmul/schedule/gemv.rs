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

/// The row groups of one thread block. If there are two matrices, it has the same ones of both, by turns.
#[derive(Clone, Copy)]
pub struct BlockGroups {
    /// How many it has, of all matrices together.
    pub count: u32,
    /// One or two.
    pub matrices: u32,
    block: u32,
    blocks: u32,
}

impl BlockGroups {
    /// Those of `block` among `blocks`, which has `own_groups` of each matrix.
    #[inline]
    pub fn new(own_groups: u32, matrices: u32, block: u32, blocks: u32) -> Self {
        Self { count: matrices * own_groups, matrices, block, blocks }
    }

    /// Which matrix the block's row group number `own_group` is in, and which of that one's row groups it is.
    #[inline]
    pub fn find(self, own_group: u32) -> (u32, u32) {
        let last_matrix = self.matrices - 1;
        (own_group & last_matrix, self.block + (own_group >> last_matrix) * self.blocks)
    }
}

/// A part of the weights that one warp multiplies at a time.
#[derive(Clone, Copy)]
pub struct WarpTile {
    /// Its rows, as a number among the block's row groups.
    pub own_group: u32,
    /// Its columns.
    pub super_block: u32,
}

/// The order of a warp's tiles: a *pass* down all its block's row groups, then on to its next super-block.
#[derive(Clone, Copy)]
pub struct GemvSchedule {
    /// The row groups of this thread block.
    pub groups: BlockGroups,
    /// The super-blocks of a row.
    super_blocks: u32,
    /// The warps of a thread block.
    pub warps: u32,
}

impl GemvSchedule {
    /// For a grid with at most a thread block for each row group along x.
    #[inline]
    pub fn new(matrices: u32, row_groups: u32, columns: u32) -> Self {
        let (block, blocks) = (thread::block_idx_x(), thread::grid_dim_x());
        Self {
            groups: BlockGroups::new(
                (row_groups - block).div_ceil(blocks),
                matrices,
                block,
                blocks,
            ),
            super_blocks: columns.div_ceil(SUPER_BLOCK),
            warps: thread::block_dim_x() / warp::SIZE,
        }
    }

    /// Where the calling warp starts.
    #[inline]
    pub fn first(self) -> WarpTile {
        WarpTile { own_group: 0, super_block: warp::broadcast_warp_id() }
    }

    /// The next tile, whose super-block may be past the end.
    #[inline]
    pub fn after(self, WarpTile { own_group, super_block }: WarpTile) -> WarpTile {
        if own_group + 1 < self.groups.count {
            WarpTile { own_group: own_group + 1, super_block }
        } else {
            WarpTile { own_group: 0, super_block: super_block + self.warps }
        }
    }

    /// Whether `tile` is not past the end.
    #[inline]
    pub fn has(self, tile: WarpTile) -> bool {
        tile.super_block < self.super_blocks
    }
}
