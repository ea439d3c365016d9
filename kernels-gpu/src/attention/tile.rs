//! A run of keys and their values in shared memory, and the two matmuls on it.
//!
//! Keys and values are each cut into *panels* of 64 columns, which are [swizzled](SwizzledTile). A row
//! of a panel is eight *chunks* of 16 bytes, and thread `8·r + c` copies chunk `c` of rows `r`,
//! `r + 16`, … of every panel.

use compat::f16;
use simt::tensor::{Accumulator, Fragment, FragmentA, SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use simt::{Global, Half2, Shared, async_copy, thread, warp};

use super::{Problem, THREADS};

/// A lane's scores of a band with a tile. A tile of fewer than 64 keys uses only the first ones.
pub type Scores = [Accumulator; 8];
/// The same as f16 weights, 16 keys to a fragment.
pub type Weights = [FragmentA<f16>; 4];

const ROWS_AT_ONCE: u32 = THREADS / 8;

/// The keys in a tile, for heads of `size`: as many as take 32 KB with their values, up to 64.
pub const fn tile_keys(size: u32) -> u32 {
    if size <= 128 { 64 } else { 32 }
}

/// The shared memory of a tile.
pub const fn tile_bytes(size: u32) -> u32 {
    2 * size.div_ceil(TILE_COLUMNS) * tile_keys(size) * TILE_ROW_BYTES
}

/// A tile for heads of size `D`.
#[derive(Clone, Copy)]
pub struct Tile<const D: u32> {
    /// Where it lies: the panels of keys, then those of values.
    pub memory: Shared<u8>,
    /// Where it starts in the cache.
    pub first_key: u32,
    /// False if every row of the block sees all its keys, with nothing added to their scores.
    pub is_masked: bool,
}

impl<const D: u32> Tile<D> {
    /// Its keys.
    pub const KEYS: u32 = tile_keys(D);
    /// The accumulators that a band's scores take.
    pub const OCTETS: usize = Self::KEYS as usize / 8;
    const PANEL_BYTES: u32 = Self::KEYS * TILE_ROW_BYTES;

    fn keys(&self) -> Shared<u8> {
        self.memory
    }

    fn values(&self) -> Shared<u8> {
        self.memory.offset(tile_bytes(D) / 2)
    }

    /// A panel of its keys.
    pub fn key_panel(&self, panel: u32) -> SwizzledTile<f16> {
        SwizzledTile::new(self.keys().offset(panel * Self::PANEL_BYTES).cast())
    }

    /// The first panel of its values, which the others follow.
    pub fn value_panels(&self) -> SwizzledTile<f16> {
        SwizzledTile::new(self.values().cast())
    }

    /// Where a chunk of a row lies among the keys, or among the values.
    fn place(row: u32, chunk: u32) -> usize {
        let in_panel = SwizzledTile::<f16>::chunk_offset(row, chunk % 8);
        in_panel as usize + (chunk / 8 * Self::PANEL_BYTES) as usize
    }

    /// Calls `visit` with the row, the first column and the place of each of this thread's chunks.
    fn for_own_chunks(mut visit: impl FnMut(u32, usize, usize)) {
        let (row, chunk) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
        for panel in 0..D.div_ceil(TILE_COLUMNS) {
            if 8 * (8 * panel + chunk) < D {
                for below in (0..Self::KEYS / ROWS_AT_ONCE).map(|i| i * ROWS_AT_ONCE) {
                    let column = 8 * chunk as usize + (panel * TILE_COLUMNS) as usize;
                    let further = panel * Self::PANEL_BYTES + below * TILE_ROW_BYTES;
                    visit(row + below, column, Self::place(row, chunk) + further as usize);
                }
            }
        }
    }

    /// Starts the block's copy from a head of the `cache`. Rows from `end` on repeat the one before.
    pub fn start_copy(&self, problem: &Problem, cache: [Global<f16>; 2], end: u32) {
        let strides = [problem.k.strides[2] as u32, problem.v.strides[2] as u32];
        Self::for_own_chunks(|row, column, place| {
            let key = (self.first_key + row).min(end - 1);
            for (i, memory) in [(0, self.keys()), (1, self.values())] {
                let source = cache[i].cast::<u8>().offset(key as usize * strides[i] as usize);
                async_copy::start(memory.offset(place), source.offset(2 * column));
            }
        });
        async_copy::commit();
    }

    /// Moves whatever isn't finite from the values to their keys, once this thread's copies have come.
    ///
    /// A tensor core multiplies the values of hidden keys too, and 0 × NaN is NaN. In a key, NaN
    /// spoils only scores: those of rows that see it, as it should, while the others are replaced.
    pub fn quarantine(&self) {
        Self::for_own_chunks(|_, _, place| {
            let (zero, values) = (Half2::splat(0.0), self.values().offset(place).cast());
            let chunk: [Half2; 4] = values.load_vector(0_u32);
            let probe = (0..4).fold(zero, |probe, i| chunk[i].fma(zero, probe));
            if probe != zero {
                values.store_vector(0_u32, [zero; 4]);
                self.keys().offset(place).cast().store(0_u32, probe);
            }
        });
    }

    /// `Q · Kᵀ` with `mma`. `queries` gives 16 columns of a band, by the band and the step along it.
    pub fn score<const BANDS: usize>(
        &self,
        queries: impl Fn(usize, usize) -> FragmentA<f16>,
    ) -> [Scores; BANDS] {
        let (lane, mut scores) = (warp::lane_id(), [[[0.0; 4]; 8]; BANDS]);
        for step in 0..D / 16 {
            let q: [_; BANDS] = core::array::from_fn(|band| queries(band, step as usize));
            let place = Self::place(lane / 16 * 8 + lane % 8, 2 * (step % 4) + lane / 8 % 2);
            for pair in 0..Self::KEYS / 16 {
                let further = step / 4 * Self::PANEL_BYTES + 16 * pair * TILE_ROW_BYTES;
                let k = warp::load_matrices(self.keys().offset(place).offset(further));
                for band in 0..BANDS {
                    multiply_pair(q[band], k, &mut scores[band][2 * pair as usize..]);
                }
            }
        }
        scores
    }

    /// `sums += weights · V` with `mma`, for `columns` columns from `first_column` on.
    /// Those past the head's size get sums that mean nothing.
    pub fn add_values<const BANDS: usize, const OCTETS: usize>(
        &self,
        weights: &[Weights; BANDS],
        [first_column, columns]: [u32; 2],
        sums: &mut [[Accumulator; OCTETS]; BANDS],
    ) {
        let lane = warp::lane_id();
        for step in 0..Self::KEYS / 16 {
            for pair in 0..columns / 16 {
                let chunk = (first_column + 16 * pair).min(D - 16) / 8;
                let place = Self::place(lane % 16, chunk % 8 + lane / 16 % 2);
                let further = chunk / 8 * Self::PANEL_BYTES + 16 * step * TILE_ROW_BYTES;
                // Here the sum runs over keys, which are the rows.
                let v = warp::load_matrices_transposed(self.values().offset(place).offset(further));
                for band in 0..BANDS {
                    let sums = &mut sums[band][2 * pair as usize..];
                    multiply_pair(weights[band][step as usize], v, sums);
                }
            }
        }
    }
}

/// Multiplies `a` with the two B operands in `b`, into the first two of `c`.
fn multiply_pair(a: FragmentA<f16>, b: [u32; 4], c: &mut [Accumulator]) {
    warp::mma(a, Fragment::new([b[0], b[1]]), &mut c[0]);
    warp::mma(a, Fragment::new([b[2], b[3]]), &mut c[1]);
}
