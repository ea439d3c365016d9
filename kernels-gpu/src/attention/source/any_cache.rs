//! A cache of any type, whose rows may be scattered. A server keeps one cache for all its users, and
//! says with an index which rows belong to each.
//!
//! f16s are copied to shared memory asynchronously, wherever each row lies. Any other type has to pass
//! through registers. So while the tile before is multiplied it is only asked into L2, and it is
//! decoded from there when its turn comes.

use core::array::from_fn;
use core::ops::Range;

use bytemuck::Zeroable;
use compat::f16;
use simt::tensor::TILE_COLUMNS;
use simt::{Global, GlobalMut, Parameter, Shared, Tier, async_copy, thread, tier, warp};

use super::encoding::{self, BLOCK};
use super::{KvHead, KvSource};
use crate::attention::tile::{CHUNK_COLUMNS, KvTile, SharedTile};
use crate::attention::{Operand, THREADS};
use crate::bad_index::BadIndex;
use crate::formats::kind::Kind;

/// The threads that decode the keys of a tile. As many decode its values.
const DECODERS: u32 = THREADS / 2;

/// Keys or values in any of [`cache_formats!`](crate::cache_formats), or as floats.
///
/// To be read in tiles, rows of floats must be aligned to 16 bytes.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct AnyCache {
    /// Its rows.
    pub bytes: Operand<Global<u8>>,
    /// For each batch, the rows of its keys. Without it, each key has the row of its own number.
    pub index: RowIndex<Operand<Global<i32>>>,
    /// The type of its numbers.
    pub kind: Kind,
    /// The bytes of a row, without any gap after it.
    pub row_bytes: u32,
}

/// What names a row of the cache for each key. No host can check it, so each thread checks what it reads.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct RowIndex<V> {
    /// The rows' numbers, which may be absent. A negative one is padding.
    pub numbers: V,
    /// Where a [`BadIndex`] is reported.
    pub status: GlobalMut<u32>,
    /// The rows that the cache has: at least one, if there are any keys.
    pub cache_rows: u32,
}

/// One head of an [`AnyCache`].
#[derive(Clone, Copy)]
pub struct AnyHead {
    cache: AnyCache,
    batch: u32,
    head: u32,
}

/// Where the rows of an [`AnyHead`] are.
#[derive(Clone, Copy)]
struct HeadRows {
    first_row: Global<u8>,
    row_stride: u64,
    index: RowIndex<Global<i32>>,
    kind: Kind,
    row_bytes: u32,
}

impl KvSource for AnyCache {
    type Head = AnyHead;

    fn head(&self, batch: u32, head: u32) -> AnyHead {
        AnyHead { cache: *self, batch, head }
    }
}

impl KvHead for AnyHead {
    const MAY_DECODE: bool = true;

    #[track_caller]
    fn element(self, row: u32, column: u32) -> f32 {
        self.rows().check_index(row);
        encoding::element(self.cache.kind, self.rows().row(row), column)
    }

    fn start_tile<const D: u32>(self, keys: Range<u32>, tile: SharedTile<D>) {
        if tier() == Tier::Sm75 {
            // With its one stage, nothing can go on meanwhile.
            return;
        }
        let (rows, thread) = (self.rows_afresh(), thread_afresh());
        if rows.kind != Kind::F16 {
            return rows.prefetch(thread, keys, tile.rows());
        }
        tile.for_chunks_of(thread, |chunk| {
            let in_first_panel =
                rows.row(key_in(&keys, chunk.row)).cast().offset(chunk.column_in_panel);
            async_copy::start(chunk.place, in_first_panel.offset(chunk.panel_column));
        });
    }

    /// Half of the warps take the keys, and half the values, so that one copy of the code serves both.
    fn finish_tile<const D: u32>([k, v]: [Self; 2], keys: Range<u32>, tile: &KvTile<D>) {
        let (thread, k, v) = (thread_afresh(), k.rows_afresh(), v.rows_afresh());
        let (rows, tile) = if thread < DECODERS { (k, tile.k()) } else { (v, tile.v()) };
        rows.check_index(key_in(&keys, thread % tile.rows()));
        if rows.kind != Kind::F16 || tier() == Tier::Sm75 {
            rows.decode_tile(thread % DECODERS, keys, tile);
        }
    }
}

impl AnyHead {
    /// The block starts to fill a `panel` with the first of some `columns` of some `keys`. If the columns end before the panel does,
    /// the rest are zeros. The caller commits the copies.
    #[inline(always)]
    pub fn start_panel(
        self,
        keys: Range<u32>,
        columns: Range<u32>,
        panel: SharedTile<TILE_COLUMNS>,
    ) {
        let (rows, thread) = (self.rows_afresh(), thread_afresh());
        let (key, first_of_block) = (key_in(&keys, thread / 2), columns.start + thread % 2 * BLOCK);
        rows.check_index(key);
        let row = rows.row(key);
        let mut decoded: [[_; 4]; 4] = Zeroable::zeroed();
        if rows.kind != Kind::F16 && first_of_block < columns.end {
            decoded = encoding::block(rows.kind, row, columns.end, first_of_block / BLOCK);
        }
        let thread = thread_afresh();
        for i in 0..decoded.len() {
            let chunk = self.own_chunk(thread, i);
            let (place, column) =
                (panel.chunk(thread / 2, chunk, 0), columns.start + chunk * CHUNK_COLUMNS);
            match (column < columns.end, rows.kind) {
                (true, Kind::F16) => async_copy::start(place, row.cast().offset(column)),
                (true, _) => place.cast().store_vector(0_u32, decoded[i]),
                (false, _) => place.cast().store_vector(0_u32, [0_u32; 4]),
            }
        }
    }

    /// The chunks of a `panel` that this thread writes. Threads `2r` and `2r + 1` have row `r`.
    #[inline(always)]
    pub fn own_chunks_of(self, panel: SharedTile<TILE_COLUMNS>) -> [Shared<f16>; 4] {
        let thread = thread_afresh();
        from_fn(|i| panel.chunk(thread / 2, self.own_chunk(thread, i), 0))
    }

    /// Two threads that copy take turns, so that each copy fills a sector. Two that decode take a block each.
    #[inline]
    fn own_chunk(self, thread: u32, i: usize) -> u32 {
        if self.cache.kind == Kind::F16 {
            2 * i as u32 + thread % 2
        } else {
            thread % 2 * 4 + i as u32
        }
    }

    fn rows(self) -> HeadRows {
        let AnyCache { bytes, index, kind, row_bytes } = self.cache;
        let RowIndex { numbers, status, cache_rows } = index;
        let index = RowIndex { numbers: numbers.row(self.batch, 0, 0), status, cache_rows };
        let (first_row, [_, _, row_stride]) = (bytes.row(self.batch, self.head, 0), bytes.strides);
        HeadRows { first_row, row_stride, index, kind, row_bytes }
    }

    /// The same, worked out anew for each tile. Otherwise the compiler would work out every address before the
    /// mainloop, and have no registers to keep them in. It can't see through a shuffle.
    fn rows_afresh(self) -> HeadRows {
        let [batch, head] = [self.batch, self.head].map(|number| warp::shuffle(number, 0));
        Self { batch, head, ..self }.rows()
    }
}

impl HeadRows {
    fn has_index(self) -> bool {
        self.index.numbers.address() != 0
    }

    /// Where the row of `key` starts. An index that names no row gets the nearest.
    #[track_caller]
    fn row(self, key: u32) -> Global<u8> {
        let RowIndex { numbers, cache_rows, .. } = self.index;
        let row = if self.has_index() { numbers.load(key).max(0) as u32 } else { key };
        self.first_row.offset(row.min(cache_rows - 1) as usize * self.row_stride as usize)
    }

    #[track_caller]
    fn check_index(self, key: u32) {
        let RowIndex { numbers, status, cache_rows: rows } = self.index;
        if self.has_index() && numbers.load(key) >= rows as i32 {
            BadIndex { purpose: BadIndex::READ, index: numbers.load(key).into(), rows }
                .report(status);
        }
    }

    /// Asks for `count` rows to be brought into L2. The threads that share a row take its sectors in turn.
    fn prefetch(self, thread: u32, keys: Range<u32>, count: u32) {
        const SECTOR: u32 = 32;
        let threads_per_row = THREADS / count;
        let row = self.row(key_in(&keys, thread / threads_per_row));
        let mut byte = thread % threads_per_row * SECTOR;
        // A row that starts inside a sector reaches into one more.
        while byte < self.row_bytes + SECTOR {
            row.prefetch(byte.min(self.row_bytes - 1));
            byte += threads_per_row * SECTOR;
        }
    }

    /// Neighbouring threads take neighbouring blocks of a row, so that they share their sectors.
    fn decode_tile<const D: u32>(self, thread: u32, keys: Range<u32>, tile: SharedTile<D>) {
        let (mut block_in_tile, blocks_per_row) = (thread, D.div_ceil(BLOCK));
        while block_in_tile < tile.rows() * blocks_per_row {
            let (row, block) = (block_in_tile / blocks_per_row, block_in_tile % blocks_per_row);
            let chunks = encoding::block(self.kind, self.row(key_in(&keys, row)), D, block);
            for chunk in 0..chunks.len() {
                let column = block * BLOCK + chunk as u32 * CHUNK_COLUMNS;
                if D.is_multiple_of(BLOCK) || column < D {
                    let place = tile.chunk(row, 0, column / CHUNK_COLUMNS).cast();
                    place.store_vector(0_u32, chunks[chunk]);
                }
            }
            block_in_tile += DECODERS;
        }
    }
}

/// The thread's index, hidden from the compiler as in [`AnyHead::rows_afresh`].
fn thread_afresh() -> u32 {
    warp::shuffle_xor(thread::thread_idx_x(), 0)
}

/// The key in a `row` of the tile of `keys`. Rows past the last repeat it.
fn key_in(keys: &Range<u32>, row: u32) -> u32 {
    (keys.start + row).min(keys.end - 1)
}
