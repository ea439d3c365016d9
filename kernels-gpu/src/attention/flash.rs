//! Flash attention: for many queries, scores and outputs are two matmuls, with a softmax between them
//! that never leaves the registers.
//!
//! A block owns 128 rows, and each of its four warps two bands of them (with heads of 256, half as
//! many). So a warp needs no other for its softmax, and each fragment of keys or values that it loads
//! serves two `mma`s. Two blocks share a multiprocessor: one can multiply while the other exponentiates.
//!
//! ```text
//!            64 keys           head size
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
pub const fn shared_bytes(size: u32, tier: Tier) -> u32 {
    walk::shared_bytes(size, tier) + height(size) * size * size_of::<f16>() as u32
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
    let (key_octets, value_octets) = (Tile::<D>::OCTETS, D as usize / 8);
    grid::allow_next();
    let block = BlockRows::new(problem, height(D));
    grid::wait_for_previous();
    let rows = WarpRows::<BANDS>::new(problem, block, warp::warp_id() * WarpRows::<BANDS>::COUNT);
    let route = Route { first: 0, step: 1, ends: block.ends(problem), is_for_wgmma: M::IS_WGMMA };
    let tiles = Walk::<D, BANDS>::start(problem, rows, route, dynamic_shared());
    let (words, mut softmax) = rows.load::<D>(problem);
    let queries = Queries::park(&words);

    let mut sums = [[[0.0; 4]; 32]; BANDS];
    for tile in tiles {
        let mut scores = M::score::<D, BANDS>(queries, &tile);
        for band in 0..BANDS {
            rows.adjust(problem, &tile, band, softmax[band].units, &mut scores[band]);
            softmax[band].make_room(&scores[band][..key_octets], &mut sums[band][..value_octets]);
        }
        let weights = from_fn(|band| softmax[band].weigh(&scores[band][..key_octets]));
        M::add_values(&weights, &tile, &mut sums);
    }
    for band in 0..BANDS {
        rows.store(problem, band, softmax[band].finish(), 0, &sums[band][..value_octets]);
    }
}
// ANCHOR_END: kernel

/// A lane's fragments of its queries. The sums leave no registers for them, so they wait in shared
/// memory, where no other thread touches them.
#[derive(Clone, Copy)]
pub(super) struct Queries<const D: u32>(Shared<u32>);

impl<const D: u32> Queries<D> {
    fn park(bands: &[QueryWords]) -> Self {
        let memory = dynamic_shared::<u8>().offset(walk::shared_bytes(D, tier())).cast();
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
pub(super) trait Multiplier {
    const IS_WGMMA: bool;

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

struct Mma;

impl Multiplier for Mma {
    const IS_WGMMA: bool = false;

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
