//! Where a thread stands in its block and its grid, and the barrier of a block.

use crate::backend;

macro_rules! coordinates {
    ($($source:ident: $what:literal => $x:ident $y:ident $z:ident;)*) => {$(
        coordinates!(@one $source, $what, $x, 0, "x");
        coordinates!(@one $source, $what, $y, 1, "y");
        coordinates!(@one $source, $what, $z, 2, "z");
    )*};
    (@one $source:ident, $what:literal, $name:ident, $axis:literal, $axis_name:literal) => {
        #[doc = concat!($what, ", along ", $axis_name, ".")]
        #[inline]
        pub fn $name() -> u32 {
            backend::$source()[$axis]
        }
    };
}

coordinates! {
    thread_idx: "This thread's place in its block" => thread_idx_x thread_idx_y thread_idx_z;
    block_dim: "The number of threads in a block" => block_dim_x block_dim_y block_dim_z;
    block_idx: "This block's place in the grid" => block_idx_x block_idx_y block_idx_z;
    grid_dim: "The number of blocks in the grid" => grid_dim_x grid_dim_y grid_dim_z;
}

/// This thread's place among all threads along x. A grid can have more than 2³² of them.
#[inline]
pub fn index_1d() -> usize {
    block_idx_x() as usize * block_dim_x() as usize + thread_idx_x() as usize
}

/// Waits until every thread of the block is here. What they wrote before, all can read after.
#[inline]
#[track_caller]
pub fn sync_threads() {
    backend::sync_threads();
}

/// [`sync_threads`], which also tells whether any thread's `predicate` holds.
#[inline]
#[track_caller]
pub fn sync_threads_or(predicate: bool) -> bool {
    backend::sync_threads_or(predicate)
}
