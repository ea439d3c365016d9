//! A cache of f16s whose rows are packed and evenly spaced. Its tiles are copied as they are.

use core::ops::Range;

use compat::f16;
use simt::{Global, Parameter, async_copy};

use super::{KvHead, KvSource};
use crate::attention::Operand;
use crate::attention::tile::{Chunk, SharedTile};
use crate::formats::Float;

/// Keys or values as f16s.
///
/// To be read in tiles, rows must be aligned to 16 bytes and at most [`MAX_STRIDE`](Self::MAX_STRIDE) apart.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct F16Cache(pub Operand<Global<f16>>);

impl F16Cache {
    /// The most bytes from one row to the next, with which the offsets in a tile of 64 rows fit 32 bits.
    pub const MAX_STRIDE: u64 = 1 << 26;
}

/// One head of an [`F16Cache`].
#[derive(Clone, Copy)]
pub struct F16Head {
    first_row: Global<f16>,
    row_bytes: u64,
}

impl KvSource for F16Cache {
    type Head = F16Head;

    fn head(&self, batch: u32, head: u32) -> F16Head {
        let [_, _, row_bytes] = self.0.strides;
        F16Head { first_row: self.0.row(batch, head, 0), row_bytes }
    }
}

impl KvHead for F16Head {
    #[track_caller]
    fn element(self, row: u32, column: u32) -> f32 {
        self.row(row).load(column).widen()
    }

    fn start_tile<const D: u32>(self, rows: Range<u32>, tile: SharedTile<D>) {
        tile.for_own_chunks(|chunk| async_copy::start(chunk.place, self.source_of(chunk, &rows)));
    }
}

impl F16Head {
    fn row(self, row: u32) -> Global<f16> {
        self.first_row.cast::<u8>().offset(row as usize * self.row_bytes as usize).cast()
    }

    /// Where a `chunk` of the tile of `rows` is in the cache. Rows past the last repeat it.
    fn source_of(self, chunk: Chunk, rows: &Range<u32>) -> Global<f16> {
        let row_in_tile = chunk.row.min(rows.end - 1 - rows.start);
        // What depends on the thread is worked out in 32 bits, and the constant comes last.
        let own_bytes =
            row_in_tile * self.row_bytes as u32 + chunk.column_in_panel * size_of::<f16>() as u32;
        let in_first_panel = self.row(rows.start).cast::<u8>().offset(own_bytes);
        in_first_panel.cast().offset(chunk.panel_column)
    }
}
