//! A tile of keys and their values in shared memory.
//!
//! Keys and values are each cut into *panels* of 64 columns, which are [swizzled](SwizzledTile). A row
//! of a panel is eight *chunks* of 16 bytes, and thread `8·r + c` owns chunk `c` of rows `r`,
//! `r + 16`, … of every panel.

use compat::f16;
use simt::tensor::{SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use simt::{Half2, Shared, dynamic_shared, thread};

use super::THREADS;

const CHUNK_BYTES: u32 = 16;
/// The values in a chunk.
pub const CHUNK_COLUMNS: u32 = CHUNK_BYTES / size_of::<f16>() as u32;
const CHUNKS_PER_PANEL: u32 = TILE_COLUMNS / CHUNK_COLUMNS;
/// The rows of a panel that the block covers with one chunk for each thread.
const ROWS_AT_ONCE: u32 = THREADS / CHUNKS_PER_PANEL;

/// The shared memory of a tile of `keys` and their values, for heads of `size`.
pub const fn tile_bytes(size: u32, keys: u32) -> u32 {
    2 * size.div_ceil(TILE_COLUMNS) * keys * TILE_ROW_BYTES
}

/// Keys and their values, for heads of size `D`.
#[derive(Clone, Copy)]
pub struct KvTile<const D: u32> {
    /// Where its stage starts in dynamic shared memory. The panels of keys come before those of values.
    pub stage_start: u32,
    /// Where it starts in the cache.
    pub first_key: u32,
    /// A multiple of 16. It is a constant once the kernel is compiled, so loops over it are unrolled.
    pub keys: u32,
    /// False if every row of the block sees all its keys, with nothing added to their scores.
    pub is_masked: bool,
}

impl<const D: u32> KvTile<D> {
    /// The tile with this `number` in the cache, in the first stage.
    pub fn new(number: u32, keys: u32) -> Self {
        const { assert!(D.is_multiple_of(CHUNK_COLUMNS), "a head must be whole chunks") };
        Self { stage_start: 0, first_key: number * keys, keys, is_masked: false }
    }

    /// The keys that follow its own.
    #[must_use]
    pub fn next(self) -> Self {
        Self { first_key: self.first_key + self.keys, ..self }
    }

    /// Its keys.
    pub fn k(&self) -> SharedTile<D> {
        SharedTile { stage_start: self.stage_start, start_in_stage: 0, rows: self.keys }
    }

    /// Its values.
    pub fn v(&self) -> SharedTile<D> {
        SharedTile { start_in_stage: self.k_bytes(), ..self.k() }
    }

    fn k_bytes(&self) -> u32 {
        tile_bytes(D, self.keys) / 2
    }

    /// If a head ends in the middle of an `mma`'s step, the block fills the rest of that step with zeros. No load changes them.
    pub fn pad(&self) {
        if !D.is_multiple_of(2 * CHUNK_COLUMNS) && thread::thread_idx_x() < self.keys {
            for part in &[self.k(), self.v()] {
                part.chunk(thread::thread_idx_x(), 0, D / CHUNK_COLUMNS)
                    .cast()
                    .store_vector(0_u32, [0_u32; 4]);
            }
        }
    }

    /// Does [`move_non_finite`] for this thread's chunks.
    pub fn move_non_finite_values_to_keys(&self) {
        self.k().for_own_chunks(|chunk| {
            move_non_finite(
                chunk.place.cast::<u8>().offset(self.k_bytes()).cast(),
                chunk.place.cast(),
            );
        });
    }
}

/// Moves whatever isn't finite from a chunk of a value to that of its key.
///
/// A tensor core multiplies the values of hidden keys too, and 0 × NaN is NaN. In a key, NaN
/// spoils only scores: those of rows that see it, as it should, while the others are replaced.
#[inline]
pub fn move_non_finite(of_value: Shared<Half2>, of_key: Shared<Half2>) {
    let zero_or_nan = zero_or_nan(of_value.load_vector(0_u32), Half2::splat(0.0));
    if zero_or_nan != Half2::splat(0.0) {
        of_value.store_vector(0_u32, [Half2::splat(0.0); 4]);
        of_key.store(0_u32, zero_or_nan);
    }
}

/// NaN where that is in `so_far`, or anything in a `chunk` isn't finite; else zero.
#[inline]
pub fn zero_or_nan(chunk: [Half2; 4], so_far: Half2) -> Half2 {
    chunk.iter().fold(so_far, |so_far, pair| pair.fma(Half2::splat(0.0), so_far))
}

/// Either the keys or the values of a [`KvTile`]: rows of `D` f16s.
#[derive(Clone, Copy)]
pub struct SharedTile<const D: u32> {
    stage_start: u32,
    /// A constant, which is kept apart so that it can end up inside the instructions.
    start_in_stage: u32,
    rows: u32,
}

/// Eight neighbouring values of a [`SharedTile`].
#[derive(Clone, Copy)]
pub struct Chunk {
    /// Its row of the tile.
    pub row: u32,
    /// The first column of its panel, which is a constant once the kernel is compiled.
    pub panel_column: u32,
    /// Its own first column, counted from there.
    pub column_in_panel: u32,
    /// Where it is.
    pub place: Shared<f16>,
}

impl<const D: u32> SharedTile<D> {
    /// How many rows it has.
    pub fn rows(self) -> u32 {
        self.rows
    }

    /// One of its panels, which the later ones follow.
    pub fn panel(self, panel: u32) -> SwizzledTile<f16> {
        SwizzledTile::new(self.chunk(0, 0, panel * CHUNKS_PER_PANEL))
    }

    /// The place of chunk `lane_chunk + common_chunk` of a `row`, where those two have no bit in common.
    ///
    /// The swizzle is an exclusive or, so the part that all lanes have in common can be applied last.
    /// One register then serves for all the chunks that a lane visits.
    pub fn chunk(self, row: u32, lane_chunk: u32, common_chunk: u32) -> Shared<f16> {
        let (panel, in_panel) = (common_chunk / CHUNKS_PER_PANEL, common_chunk % CHUNKS_PER_PANEL);
        let lane_offset = self.stage_start + SwizzledTile::<f16>::chunk_offset(row, lane_chunk);
        let in_first_panel = dynamic_shared::<u8>().offset(lane_offset ^ (in_panel * CHUNK_BYTES));
        in_first_panel.offset(panel * self.rows * TILE_ROW_BYTES).offset(self.start_in_stage).cast()
    }

    /// Calls `visit` with each of the chunks that this thread owns.
    pub fn for_own_chunks(self, visit: impl Fn(Chunk)) {
        self.for_chunks_of(thread::thread_idx_x(), visit);
    }

    /// The same, for a thread that brings its own index.
    pub fn for_chunks_of(self, thread: u32, visit: impl Fn(Chunk)) {
        let (first_row, own_chunk) = (thread / CHUNKS_PER_PANEL, thread % CHUNKS_PER_PANEL);
        for pass in 0..self.rows / ROWS_AT_ONCE {
            let rows_down = pass * ROWS_AT_ONCE;
            for panel in 0..D.div_ceil(TILE_COLUMNS) {
                let (panel_column, column_in_panel) =
                    (panel * TILE_COLUMNS, own_chunk * CHUNK_COLUMNS);
                if panel_column + column_in_panel < D {
                    let in_first_row = self.chunk(first_row, own_chunk, panel * CHUNKS_PER_PANEL);
                    let place = below(in_first_row, rows_down);
                    visit(Chunk {
                        row: first_row + rows_down,
                        panel_column,
                        column_in_panel,
                        place,
                    });
                }
            }
        }
    }
}

/// The chunk that lies `rows` below another. They must be a multiple of 8, after which the swizzle repeats.
pub fn below(chunk: Shared<f16>, rows: u32) -> Shared<f16> {
    chunk.offset(rows * TILE_COLUMNS)
}
