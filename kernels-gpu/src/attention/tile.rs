//! A run of keys and their values in shared memory, and the two matmuls on it.
//!
//! Keys and values are each cut into *panels* of 64 columns, which are [swizzled](SwizzledTile). A row
//! of a panel is eight *chunks* of 16 bytes, and thread `8·r + c` copies chunk `c` of rows `r`,
//! `r + 16`, … of every panel.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Accumulator, Fragment, FragmentA, SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use simt::{Global, Half2, Shared, async_copy, dynamic_shared, thread, warp};

use super::{Problem, THREADS};

/// A lane's scores of a band with a tile. A tile of fewer than 64 keys uses only the first ones.
pub type Scores = [Accumulator; 8];
/// The same as f16 weights, 16 keys to a fragment.
pub type Weights = [FragmentA<f16>; 4];

/// The most bytes from one key or value to the next, with which a tile's offsets fit 32 bits.
pub const MAX_STRIDE: u64 = 1 << 26;

const ROWS_AT_ONCE: u32 = THREADS / 8;

/// The shared memory of a tile of `keys`, for heads of `size`.
pub const fn tile_bytes(size: u32, keys: u32) -> u32 {
    2 * size.div_ceil(TILE_COLUMNS) * keys * TILE_ROW_BYTES
}

/// A tile for heads of size `D`.
#[derive(Clone, Copy)]
pub struct Tile<const D: u32> {
    /// Where it lies in dynamic shared memory: the panels of keys, then those of values.
    pub start: u32,
    /// Where it starts in the cache.
    pub first_key: u32,
    /// 32 or 64. It is a constant once the kernel is compiled, so loops over it are unrolled.
    pub keys: u32,
    /// False if every row of the block sees all its keys, with nothing added to their scores.
    pub is_masked: bool,
}

impl<const D: u32> Tile<D> {
    /// The tile with this `number` in the cache, at the start of shared memory.
    pub fn new(number: u32, keys: u32) -> Self {
        Self { start: 0, first_key: number * keys, keys, is_masked: false }
    }

    /// The accumulators that a band's scores take.
    pub fn octets(&self) -> usize {
        self.keys as usize / 8
    }

    fn panel_bytes(&self) -> u32 {
        self.keys * TILE_ROW_BYTES
    }

    /// The place of a value, given that of its key.
    fn value(&self, key: Shared<u8>) -> Shared<u8> {
        key.offset(tile_bytes(D, self.keys) / 2)
    }

    /// A panel of its keys.
    pub fn key_panel(&self, panel: u32) -> SwizzledTile<f16> {
        SwizzledTile::new(self.chunk(0, 0, 8 * panel).cast())
    }

    /// The first panel of its values, which the others follow.
    pub fn value_panels(&self) -> SwizzledTile<f16> {
        SwizzledTile::new(self.value(self.chunk(0, 0, 0)).cast())
    }

    /// Chunk `first + further` of a key's `row`, where those two have no bit in common.
    ///
    /// Given apart, a lane's `first` and a constant `further` take one register for all chunks.
    fn chunk(&self, row: u32, first: u32, further: u32) -> Shared<u8> {
        let place = self.start + SwizzledTile::<f16>::chunk_offset(row, first);
        dynamic_shared().offset(place ^ (further % 8 * 16)).offset(further / 8 * self.panel_bytes())
    }

    /// Calls `visit` with the row, chunk, panel and place of each of this thread's chunks of keys.
    fn for_own_chunks(&self, visit: impl Fn(u32, u32, u32, Shared<u8>)) {
        let (row, chunk) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
        for below in (0..self.keys / ROWS_AT_ONCE).map(|i| i * ROWS_AT_ONCE) {
            for panel in 0..D.div_ceil(TILE_COLUMNS) {
                if 8 * (8 * panel + chunk) < D {
                    let place = self.chunk(row, chunk, 8 * panel).offset(below * TILE_ROW_BYTES);
                    visit(row + below, chunk, panel, place);
                }
            }
        }
    }

    /// Calls `visit` with the place and the source of each of this thread's chunks of keys and values.
    /// Rows from `end` on repeat the one before.
    fn for_own_copies(
        &self,
        problem: &Problem,
        cache: [Global<f16>; 2],
        end: u32,
        visit: impl Fn(Shared<u8>, Global<u8>),
    ) {
        for (i, stride) in [(0, problem.k.strides[2]), (1, problem.v.strides[2])] {
            let first = cache[i].cast::<u8>().offset(self.first_key as usize * stride as usize);
            self.for_own_chunks(|row, chunk, panel, place| {
                let row = row.min(end - 1 - self.first_key);
                let source = first.offset(row * stride as u32 + 16 * chunk);
                visit([place, self.value(place)][i], source.offset(panel * TILE_ROW_BYTES));
            });
        }
    }

    /// Starts the block's copy from a head of the `cache`, reading no key from `end` on.
    pub fn start_copy(&self, problem: &Problem, cache: [Global<f16>; 2], end: u32) {
        self.for_own_copies(problem, cache, end, |place, source| async_copy::start(place, source));
        async_copy::commit();
    }

    /// Asks for it to be brought into L2, which is allowed before the previous kernel has ended.
    pub fn prefetch(&self, problem: &Problem, cache: [Global<f16>; 2]) {
        if self.first_key < problem.keys {
            self.for_own_copies(problem, cache, problem.keys, |_, source| source.prefetch(0_u32));
        }
    }

    /// Moves whatever isn't finite from the values to their keys, once this thread's copies have come.
    ///
    /// A tensor core multiplies the values of hidden keys too, and 0 × NaN is NaN. In a key, NaN
    /// spoils only scores: those of rows that see it, as it should, while the others are replaced.
    pub fn quarantine(&self) {
        self.for_own_chunks(|_, _, _, place| {
            let (zero, values) = (Half2::splat(0.0), self.value(place).cast());
            let chunk: [Half2; 4] = values.load_vector(0_u32);
            let probe = (0..4).fold(zero, |probe, i| chunk[i].fma(zero, probe));
            if probe != zero {
                values.store_vector(0_u32, [zero; 4]);
                place.cast().store(0_u32, probe);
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
            let q: [_; BANDS] = from_fn(|band| queries(band, step as usize));
            let place = self.chunk(lane / 16 * 8 + lane % 8, lane / 8 % 2, 2 * step);
            for pair in 0..self.keys / 16 {
                let k = warp::load_matrices(place.offset(16 * pair * TILE_ROW_BYTES));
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
        for step in 0..self.keys / 16 {
            for pair in 0..columns / 16 {
                if pair % 4 == 0 {
                    // Left alone, the assembler would load so far ahead that registers spill.
                    warp::sync_warp();
                }
                let chunk = (first_column + 16 * pair).min(D - 16) / 8;
                let place = self.value(self.chunk(lane % 16, lane / 16, chunk));
                // Here the sum runs over keys, which are the rows.
                let v = warp::load_matrices_transposed(place.offset(16 * step * TILE_ROW_BYTES));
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
