//! How the GEMVs deal out a matrix.
//!
//! A *patch* is a group of 16 rows by a span of 256 columns. Blocks deal out the groups, and a block's
//! warps deal out the spans. So a warp meets the same 256 activations in patch after patch, and can
//! keep them in registers.
//!
//! ```text
//!            span 0   span 1  ..  span 16
//! group 0    warp 0   warp 1      warp 0    block 0
//! group 1    warp 0   warp 1      warp 0    block 1
//!   ..
//! group 132  warp 0   warp 1      warp 0    block 0
//! ```

use simt::{thread, warp};

use crate::formats::SPAN;
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::Problem;

/// The most warps in a block.
pub const MAX_WARPS: u32 = 16;

/// A part of the weights that one warp multiplies at a time.
#[derive(Clone, Copy)]
pub struct Patch {
    /// Its rows.
    pub group: u32,
    /// Its columns.
    pub span: u32,
}

/// The order in which a warp visits its patches: down all its block's groups, then on to its next span.
#[derive(Clone, Copy)]
pub struct Walk {
    groups: u32,
    /// The groups of this block.
    pub own_groups: u32,
    /// The spans of a row.
    pub spans: u32,
    /// The warps of a block.
    pub warps: u32,
}

impl Walk {
    /// For a grid with at most a block for each group along x.
    #[inline]
    pub fn new(problem: Problem) -> Self {
        let groups = problem.n.div_ceil(GROUP_ROWS);
        Self {
            groups,
            own_groups: (groups - thread::block_idx_x()).div_ceil(thread::grid_dim_x()),
            spans: problem.k.div_ceil(SPAN),
            warps: thread::block_dim_x() / warp::SIZE,
        }
    }

    /// Where the calling warp starts.
    #[inline]
    pub fn first(self) -> Patch {
        Patch { group: thread::block_idx_x(), span: warp::broadcast_warp_id() }
    }

    /// The next patch, whose span may be past the end.
    #[inline]
    pub fn after(self, Patch { group, span }: Patch) -> Patch {
        match group + thread::grid_dim_x() {
            group if group < self.groups => Patch { group, span },
            _ => Patch { group: thread::block_idx_x(), span: span + self.warps },
        }
    }

    /// The first row of the block's group number `slot`.
    #[inline]
    pub fn first_row(slot: u32) -> u32 {
        (thread::block_idx_x() + slot * thread::grid_dim_x()) * GROUP_ROWS
    }
}
