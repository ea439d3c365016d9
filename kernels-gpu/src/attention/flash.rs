//! Flash attention: for many queries, scores and outputs are two matmuls, with a softmax between them
//! that never leaves the registers.
//!
//! A block owns 128 rows, and each of its four warps two bands of them (with heads of 256, half as
//! many). So a warp needs no other for its softmax, and each fragment of keys or values that it loads
//! serves two `mma`s. Two blocks share a multiprocessor: one can multiply while the other exponentiates.
//!
//! ```text
//!            keys              head size
//!          ┌─────────┐       ┌───────────┐
//! Q · Kᵀ = │ warp 0  │ → ·V  │ warp 0    │  += for each tile
//!          │ …       │       │ …         │
//!          │ warp 3  │       │ warp 3    │
//!          └─────────┘       └───────────┘
//! ```

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Accumulator, Fragment, FragmentA};
use simt::{Shared, Tier, dynamic_shared, grid, kernel, thread, tier, warp};

use super::rows::{BAND, BlockRows, QueryWords, WarpRows};
use super::softmax::Softmax;
use super::tile::{Scores, Tile, Weights};
use super::walk::{self, Route, Walk};
use super::{Problem, THREADS, WARPS};

/// A lane's weighted sums of a band. Heads smaller than the largest use only the first ones.
pub type Sums = [Accumulator; 32];

/// The rows of a block, for heads of `size`. A thread has registers for 128 sums.
pub const fn height(size: u32) -> u32 {
    WARPS * BAND * if size <= 128 { 2 } else { 1 }
}

/// The dynamic shared memory of a block: the tiles, then the queries.
pub fn shared_bytes<M: Multiplier>(size: u32, tier: Tier) -> u32 {
    walk::shared_bytes(size, M::tile_keys(size), tier)
        + height(size) * size * size_of::<f16>() as u32
}

/// Launch [`BlockRows::blocks`] for the [`height`]. It may overlap the kernel before.
#[kernel(max_threads = THREADS, min_blocks = 2, D in [64, 80, 96, 128, 256])]
pub fn flash_mma<const D: u32>(problem: Problem) {
    if const { height(D) == WARPS * BAND } {
        attend::<Mma, D, 1>(&problem);
    } else {
        attend::<Mma, D, 2>(&problem);
    }
}

// ANCHOR: kernel
/// The whole of a flash kernel but its two matmuls.
pub(super) fn attend<M: Multiplier, const D: u32, const BANDS: usize>(problem: &Problem) {
    let (keys, octets) = (M::tile_keys(D), D as usize / 8);
    grid::allow_next();
    let block = BlockRows::new(problem, height(D));
    grid::wait_for_previous();
    let (first_row, ends) =
        (warp::broadcast_warp_id() * WarpRows::<BANDS>::COUNT, block.ends(problem));
    let mut rows = WarpRows::<BANDS>::new(problem, block, first_row);
    let route = Route { keys, first: 0, step: 1, ends, is_for_wgmma: M::IS_WGMMA };
    let mut walk = Walk::<D, BANDS>::start(problem, rows, route);
    let queries = Queries::park(&rows.load::<D>(problem), walk::shared_bytes(D, keys, tier()));

    let (mut softmax, mut sums) = ([Softmax::NEW; BANDS], [[[0.0; 4]; 32]; BANDS]);
    while walk.has_more() {
        let tile = walk.next_tile();
        let mut scores = M::score::<D, BANDS>(queries, &tile);
        if rows.must_adjust(problem, &tile) {
            (0..BANDS).for_each(|band| rows.adjust(problem, &tile, band, &mut scores[band]));
        }
        let weights = from_fn(|band| {
            softmax[band].weigh(&scores[band][..tile.octets()], &mut sums[band][..octets])
        });
        M::add_values(&weights, &tile, &mut sums);
    }
    for band in 0..BANDS {
        rows.store::<D>(problem, band, softmax[band].finish(), 0, &sums[band][..octets]);
    }
}
// ANCHOR_END: kernel

/// A lane's fragments of its queries. The sums leave no registers for them, so they wait in shared
/// memory, where no other thread touches them.
#[derive(Clone, Copy)]
pub struct Queries<const D: u32>(Shared<u32>);

impl<const D: u32> Queries<D> {
    fn park(bands: &[QueryWords], start: u32) -> Self {
        let memory = dynamic_shared::<u8>().offset(start).cast();
        let queries = Self(memory.offset(4 * thread::thread_idx_x()));
        for band in 0..bands.len() {
            for step in 0..D as usize / 16 {
                queries.0.store_vector(Self::place(band, step), bands[band][step]);
            }
        }
        queries
    }

    fn place(band: usize, step: usize) -> usize {
        (band * D as usize / 16 + step) * 4 * THREADS as usize
    }

    /// Columns `16·step..16·step + 16` of a band.
    pub fn fragment(self, band: usize, step: usize) -> FragmentA<f16> {
        Fragment::new(self.0.load_vector(Self::place(band, step)))
    }
}

/// A way to do the two matmuls.
pub trait Multiplier {
    /// Whether it reads the tiles with `wgmma`.
    const IS_WGMMA: bool;

    /// The keys in a tile, for heads of `size`.
    fn tile_keys(size: u32) -> u32;

    /// `Q · Kᵀ`.
    fn score<const D: u32, const BANDS: usize>(
        queries: Queries<D>,
        tile: &Tile<D>,
    ) -> [Scores; BANDS];

    /// `sums += weights · V`.
    fn add_values<const D: u32, const BANDS: usize>(
        weights: &[Weights; BANDS],
        tile: &Tile<D>,
        sums: &mut [Sums; BANDS],
    );
}

/// Each warp for itself.
pub struct Mma;

impl Multiplier for Mma {
    const IS_WGMMA: bool = false;

    fn tile_keys(size: u32) -> u32 {
        // Beside 128 sums, its operands leave registers for fewer scores.
        if size < 128 { 64 } else { 32 }
    }

    fn score<const D: u32, const BANDS: usize>(
        queries: Queries<D>,
        tile: &Tile<D>,
    ) -> [Scores; BANDS] {
        tile.score(|band, step| queries.fragment(band, step))
    }

    fn add_values<const D: u32, const BANDS: usize>(
        weights: &[Weights; BANDS],
        tile: &Tile<D>,
        sums: &mut [Sums; BANDS],
    ) {
        tile.add_values(weights, [0, D], sums);
    }
}
