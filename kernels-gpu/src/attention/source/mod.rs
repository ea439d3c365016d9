//! Where keys and values come from. A mainloop sees only f16s in shared memory, or single f32s, so a
//! new kind of cache is a [`KvSource`] and its place in [`kv_sources!`](crate::kv_sources).

mod f16_cache;

use core::ops::Range;

pub use f16_cache::{F16Cache, F16Head};

use super::tile::SharedTile;

/// The keys, or the values, of all sequences and heads. A kernel takes one of each as its parameters.
pub trait KvSource: Copy + 'static {
    /// What a thread keeps in order to read one head.
    type Head: KvHead;

    /// One head of one sequence. This mustn't read memory, since the previous kernel may still be running.
    fn head(&self, batch: u32, head: u32) -> Self::Head;
}

/// The keys, or the values, of one head: a matrix with a row for each key.
///
/// Rows are numbered as the mask and the positions number them, wherever they are stored.
pub trait KvHead: Copy {
    /// One element.
    fn element(self, row: u32, column: u32) -> f32;

    /// Starts to fill `tile` with the first of `rows`, of which there is at least one. Every thread of
    /// the block calls it.
    ///
    /// Each thread must write exactly [its own chunks](SharedTile::for_own_chunks), as f16s, with
    /// ordinary stores or with asynchronous copies. The caller commits those, waits for them and has the
    /// barrier. If `rows` end before the tile does, the rest may get any bits, but no other row may be read.
    fn load_tile<const D: u32>(self, rows: Range<u32>, tile: SharedTile<D>);

    /// Asks for what [`load_tile`](Self::load_tile) would read to be brought into L2. Like
    /// [`head`](KvSource::head) it mustn't read memory, so a source that has to look its rows up does nothing.
    fn prefetch_tile<const D: u32>(self, rows: Range<u32>, tile: SharedTile<D>);
}

/// The sources that the attention kernels are compiled for.
#[macro_export]
macro_rules! kv_sources {
    ($callback:ident!($($rest:tt)*)) => {
        $callback! { [f16: $crate::attention::source::F16Cache] $($rest)* }
    };
}
