//! Stream-K: sharing tiles out to a fixed number of thread blocks, so that all finish together.
//!
//! Whole tiles go round the blocks for as long as there is one for each. The rest would leave most
//! blocks idle, so their steps along K are laid end to end and cut into equal *stripes*:
//!
//! ```text
//! tiles    |------ 8 ------|------ 9 ------|------ 10 -----|
//! blocks   |---- 0 ----|---- 1 ----|---- 2 ----|---- 3 ----|
//! slots          0       1     2      3     4        5
//! ```
//!
//! What a block does of one tile is a *work tile*. Each of a split tile leaves its f32 partial sums in a
//! slot, to be added up in a fixed order.
//!
//! That costs a trip through memory. Where the last round is nearly full, it is cheaper to *taper*: the tiles of that round
//! are whole, but have fewer rows.
//!
//! Stripes reach the same weights at different times, and would each fetch them from memory. So the tiles
//! of tokens go to a few *cohorts* of blocks in turn, along the grid's y axis. All cohorts follow the same
//! schedule, and so keep in step.
//!
//! Each round reads all the tokens again, and thousands of them outgrow the L2 cache. They are then cut into *bands* that fit, and
//! one band meets all the rows before the next begins.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use simt::thread;

use super::{Activations, Schedule, WorkTile};
use crate::divisor::Divisor;
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::prologue::packed::{Packed, chunk_bytes};

/// The tiles of one cohort of a matmul, and who computes them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StreamK {
    /// The row groups in a tile.
    pub row_groups: u32,
    /// The tiles along the rows that have that many.
    pub full_row_tiles: u32,
    /// The row groups in any later ones. There are none of those if tiles are split, or in bands.
    pub tapered_groups: u32,
    /// The fragments of tokens in a tile.
    pub fragments: u32,
    /// The tiles along the tokens of a band, which count fastest: blocks that run together share their weights.
    pub token_tiles: Divisor,
    /// The tiles along the rows, which count next.
    pub row_tiles: Divisor,
    /// The steps of a tile.
    pub steps: Divisor,
    /// These first tiles are not split.
    pub whole_tiles: u32,
    /// These last tiles are.
    pub split_tiles: u32,
    /// The steps of a stripe: at least 1, and at most `steps`.
    pub stripe: u32,
    /// The cohorts of the matmul.
    pub cohorts: u32,
    /// Which of them this is; see [`of_cohort`](Self::of_cohort).
    pub cohort: u32,
}

impl StreamK {
    /// The same schedule, for cohort `cohort`.
    #[inline]
    #[must_use]
    pub fn of_cohort(self, cohort: u32) -> Self {
        Self { cohort, ..self }
    }

    /// The blocks that have a stripe.
    pub fn stripes(self) -> u32 {
        (self.split_tiles * self.steps.get()).div_ceil(self.stripe)
    }

    /// The f32s that the slots of all cohorts take.
    pub fn partial_sums(self) -> usize {
        let slots = (self.stripes() + self.split_tiles) * self.cohorts;
        let tile_outputs = self.row_groups * GROUP_ROWS * self.fragments * FRAGMENT_TOKENS;
        slots as usize * tile_outputs as usize
    }

    /// The slots of `tile`, which is a split one.
    pub fn slots(self, tile: u32) -> Range<u32> {
        let (index, steps) = (tile - self.whole_tiles, self.steps.get());
        let (first_step, last_step) = (index * steps, (index + 1) * steps - 1);
        // A new slot starts with each stripe, and with each tile.
        let slot_of = |step: u32| step / self.stripe + index;
        slot_of(first_step)..slot_of(last_step) + 1
    }

    /// The number of `tile` along the tokens of all cohorts.
    pub fn token_tile(self, tile: u32) -> u32 {
        let band = self.row_tiles.quotient(self.token_tiles.quotient(tile));
        let in_the_cohort = band * self.token_tiles.get() + self.token_tiles.remainder(tile);
        in_the_cohort * self.cohorts + self.cohort
    }

    /// Its number along the rows.
    #[inline]
    fn row_tile(self, tile: u32) -> u32 {
        self.row_tiles.remainder(self.token_tiles.quotient(tile))
    }

    /// Where the calling block's sums for `tile` go, unless it is a whole one.
    pub fn own_slot(self, tile: u32) -> Option<u32> {
        tile.checked_sub(self.whole_tiles).map(|index| thread::block_idx_x() + index)
    }
}

impl Schedule for StreamK {
    const HAS_PACKED_TILES: bool = true;

    #[inline]
    fn row_groups(self) -> u32 {
        self.row_groups
    }

    #[inline]
    fn work_tiles(self) -> impl Iterator<Item = WorkTile> {
        let (block, blocks) = (thread::block_idx_x(), thread::grid_dim_x());
        let (stripe_start, tile_steps) = (block * self.stripe, self.steps.get());
        // The tile is all the state, so that nothing more has to stay in registers during one. It
        // starts a round before the block's first, as a negative number.
        let mut tile = block.wrapping_sub(blocks);
        core::iter::from_fn(move || {
            let is_in_the_stripe = tile.cast_signed() >= self.whole_tiles.cast_signed();
            if is_in_the_stripe {
                tile += 1;
            } else if tile.wrapping_add(blocks) < self.whole_tiles {
                tile = tile.wrapping_add(blocks);
                return Some(WorkTile { tile, steps: 0..tile_steps });
            } else {
                tile = self.whole_tiles + self.steps.quotient(stripe_start);
            }
            let index = tile - self.whole_tiles;
            let within = |step: u32| step.saturating_sub(index * tile_steps).min(tile_steps);
            let steps = within(stripe_start)..within(stripe_start + self.stripe);
            (index < self.split_tiles && !steps.is_empty()).then_some(WorkTile { tile, steps })
        })
    }

    #[inline]
    fn first_group(self, tile: u32) -> u32 {
        let row_tile = self.row_tile(tile);
        let full = row_tile.min(self.full_row_tiles);
        full * self.row_groups + (row_tile - full) * self.tapered_groups
    }

    #[inline]
    fn row_groups_of(self, tile: u32) -> u32 {
        let is_full = self.row_tile(tile) < self.full_row_tiles;
        if is_full { self.row_groups } else { self.tapered_groups }
    }

    #[inline]
    fn weights<F: Copy>(self, _: u32, w: Weights<F, Tiled>) -> Weights<F, Tiled> {
        w
    }

    #[inline]
    fn activations<T: Pod>(self, tile: u32, x: Packed<T>) -> Activations {
        Activations { start: x.tile(self.token_tile(tile)), chunk_stride: chunk_bytes(x.fragments) }
    }

    #[inline]
    fn first_token(self, tile: u32) -> Option<u32> {
        Some(self.token_tile(tile) * self.fragments * FRAGMENT_TOKENS)
    }
}
