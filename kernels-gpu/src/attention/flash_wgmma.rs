//! [Flash attention](super::flash) on Hopper: the block's four warps multiply as one warpgroup.
//!
//! `wgmma` takes a band from each warp, and leaves its results in the same layout as `mma`, so all
//! else stays as it is. But it reads keys and values straight from shared memory, once for all four
//! warps, and one instruction does the work of 32 `mma`s.

use core::array::from_fn;

use simt::tensor::TILE_COLUMNS;
use simt::{kernel, warpgroup};

use super::flash::{Multiplier, Queries, Sums, attend};
use super::tile::{Scores, Tile, Weights};
use super::{Problem, THREADS};

/// Launch it as [`flash_mma`](super::flash::flash_mma). Heads must be whole panels.
#[kernel(tier = Sm90a, max_threads = THREADS, min_blocks = 2, D in [64, 128])]
pub fn flash_wgmma<const D: u32>(problem: Problem) {
    attend::<Wgmma, D, 2>(&problem);
}

/// The four warps together.
pub struct Wgmma;

impl Multiplier for Wgmma {
    const IS_WGMMA: bool = true;

    fn tile_keys(_: u32) -> u32 {
        64
    }

    fn score<const D: u32, const BANDS: usize>(
        queries: Queries<D>,
        tile: &Tile<D>,
    ) -> [Scores; BANDS] {
        let mut scores = [[[0.0; 4]; 8]; BANDS];
        for band in 0..BANDS {
            for panel in 0..D / TILE_COLUMNS {
                let q = from_fn(|step| queries.fragment(band, 4 * panel as usize + step));
                warpgroup::mma(q, tile.key_panel(panel), &mut scores[band]);
            }
        }
        scores
    }

    fn add_values<const D: u32, const BANDS: usize>(
        weights: &[Weights; BANDS],
        tile: &Tile<D>,
        sums: &mut [Sums; BANDS],
    ) {
        for band in 0..BANDS {
            let (panels, _) = sums[band][..D as usize / 8].as_chunks_mut();
            warpgroup::mma_transposed(weights[band], tile.value_panels(), panels);
        }
    }
}
