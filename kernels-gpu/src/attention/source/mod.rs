//! Where keys and values come from. A mainloop sees only f16s in shared memory, or single f32s, so
//! every cache is read where it lies, and none is copied.
//!
//! | Source | What it takes |
//! |---|---|
//! | [`F16Cache`] | f16s in evenly spaced rows, whose addresses cost almost nothing |
//! | [`AnyCache`] | Any type of cache, whose rows may be named by an index. It is told which at launch |

mod any_cache;
pub(super) mod encoding;
mod f16_cache;

use core::ops::Range;

pub use any_cache::{AnyCache, AnyHead, RowIndex};
pub use f16_cache::{F16Cache, F16Head};

use super::tile::{KvTile, SharedTile};

/// The keys, or the values, of all sequences and heads. A kernel takes one of each as its parameters.
pub trait KvSource: Copy + 'static {
    /// What a thread keeps in order to read one head.
    type Head: KvHead;

    /// One head of one sequence. This mustn't read memory, since the previous kernel may still be running.
    fn head(&self, batch: u32, head: u32) -> Self::Head;
}

/// The keys, or the values, of one head: a matrix with a row for each key.
///
/// Rows are numbered as the mask and the positions number them, wherever they are stored. A tile is
/// filled with the first of some `rows`, of which there is at least one. If they end before the tile does,
/// the rest may get any bits, but no other row may be read. Every thread of the block makes each call.
pub trait KvHead: Copy {
    /// Whether [`finish_tile`](Self::finish_tile) may write anything.
    const MAY_DECODE: bool = false;

    /// One element.
    fn element(self, row: u32, column: u32) -> f32;

    /// Starts whatever can go on while the tile before is multiplied. A thread may write
    /// [its own chunks](SharedTile::for_own_chunks), and the caller commits asynchronous copies.
    fn start_tile<const D: u32>(self, rows: Range<u32>, tile: SharedTile<D>);

    /// Writes what [`start_tile`](Self::start_tile) has left of the keys and of the values, with any
    /// thread. The caller has the barrier.
    fn finish_tile<const D: u32>(_heads: [Self; 2], _rows: Range<u32>, _tile: &KvTile<D>) {}
}

/// The sources that the attention kernels are compiled for.
#[macro_export]
macro_rules! kv_sources {
    ($callback:ident!($($rest:tt)*)) => {
        $callback! {
            [f16: $crate::attention::source::F16Cache, any: $crate::attention::source::AnyCache]
            $($rest)*
        }
    };
}
