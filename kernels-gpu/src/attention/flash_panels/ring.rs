//! The panels of one tile after another, on their way through shared memory. Two are loaded while a third is multiplied.

use core::ops::Range;

use simt::tensor::{TILE_COLUMNS, TILE_ROW_BYTES};
use simt::{Half2, Shared, async_copy, shared_array, thread, warp};

use super::{TILE_KEYS, Tile, own_keys_that};
use crate::attention::mask::any_thread;
use crate::attention::rows::Ends;
use crate::attention::source::AnyHead;
use crate::attention::tile::{SharedTile, zero_or_nan};
use crate::attention::{THREADS, WARPS};

const AHEAD: u32 = 2;
const PANEL_BYTES: u32 = TILE_KEYS * TILE_ROW_BYTES;
/// What it takes at the start of dynamic shared memory.
pub const BYTES: u32 = (AHEAD + 1) * PANEL_BYTES;

/// A tile's panels are numbered: first those of its keys, and then those of its values. The whole block must make each call together.
pub struct Ring {
    pub key_panels: u32,
    pub value_panels: u32,
    heads: [AnyHead; 2],
    key_size: u32,
    value_columns: Range<u32>,
    /// No key from this one on is read.
    end: u32,
    /// Where the next panel to be loaded goes.
    free_stage: u32,
    /// Whether this thread has put zeros in the place of a part of its value.
    has_zeroed: bool,
    /// The same for all threads, a bit each.
    of_warps: Shared<u32>,
}

impl Ring {
    /// Starts on the `first` tile.
    #[inline(always)]
    pub fn start(
        heads: [AnyHead; 2],
        key_size: u32,
        value_columns: Range<u32>,
        ends: Ends,
        first: &Tile,
    ) -> Self {
        const { assert!(THREADS == 2 * TILE_KEYS, "two threads load each row of a panel") };
        let mut ring = Self {
            key_panels: key_size.div_ceil(TILE_COLUMNS),
            value_panels: (value_columns.len() as u32).div_ceil(TILE_COLUMNS),
            heads,
            key_size,
            value_columns,
            end: ends.greatest,
            free_stage: 0,
            has_zeroed: false,
            of_warps: shared_array::<u32, { WARPS as usize }>(),
        };
        // Counted by the stage, the loop isn't unrolled, and the decoders of all types are here only once.
        while ring.free_stage < warp::shuffle(AHEAD * PANEL_BYTES, 0) {
            ring.load(first.first_key, ring.free_stage / PANEL_BYTES);
        }
        ring
    }

    /// Waits for a `panel` of `tile`, and starts a later one, which may be of the `next` tile.
    #[inline(always)]
    pub fn take(&mut self, panel: u32, tile: &Tile, next: &Tile) -> SharedTile<TILE_COLUMNS> {
        let oldest = stage(after(self.free_stage));
        async_copy::wait::<{ AHEAD as usize - 1 }>();
        if tile.is_masked && panel >= self.key_panels {
            self.zero_what_is_not_finite(oldest);
        }
        // This also frees the stage of the panel before.
        thread::sync_threads();
        let (first_key, later) =
            match (panel + AHEAD).checked_sub(self.key_panels + self.value_panels) {
                None => (tile.first_key, panel + AHEAD),
                Some(later) => (next.first_key, later),
            };
        self.load(first_key, later);
        oldest
    }

    #[inline(always)]
    fn load(&mut self, first_key: u32, panel: u32) {
        let Range { start, end } = self.value_columns;
        let (head, columns) = match panel.checked_sub(self.key_panels) {
            None => (self.heads[0], panel * TILE_COLUMNS..self.key_size),
            Some(panel) => (self.heads[1], start + panel * TILE_COLUMNS..end),
        };
        if first_key < self.end {
            head.start_panel(first_key..self.end, columns, stage(self.free_stage));
        }
        async_copy::commit();
        self.free_stage = after(self.free_stage);
    }

    /// A tensor core multiplies the values of hidden keys too, and 0 × NaN is NaN.
    #[inline(always)]
    fn zero_what_is_not_finite(&mut self, panel: SharedTile<TILE_COLUMNS>) {
        let zero = Half2::splat(0.0);
        for &chunk in &self.heads[1].own_chunks_of(panel) {
            if zero_or_nan(chunk.cast().load_vector(0_u32), zero) != zero {
                chunk.cast().store_vector(0_u32, [zero; 4]);
                self.has_zeroed = true;
            }
        }
    }

    /// At the end of a masked tile, [those of this lane's keys](own_keys_that) whose values weren't finite. A query that sees one
    /// must get NaN after all.
    #[inline(always)]
    pub fn zeroed_values(&mut self) -> u32 {
        if !any_thread(self.has_zeroed) {
            return 0;
        }
        let of_lanes = warp::ballot(core::mem::take(&mut self.has_zeroed));
        if warp::lane_id() == 0 {
            self.of_warps.store(warp::warp_id(), of_lanes);
        }
        thread::sync_threads();
        own_keys_that(0, |at| {
            let first_thread = 2 * at.column();
            self.of_warps.load(first_thread / warp::SIZE) >> (first_thread % warp::SIZE) & 0b11 != 0
        })
    }
}

#[inline]
fn after(stage_start: u32) -> u32 {
    if stage_start + PANEL_BYTES == BYTES { 0 } else { stage_start + PANEL_BYTES }
}

#[inline]
fn stage(stage_start: u32) -> SharedTile<TILE_COLUMNS> {
    Tile { stage_start, ..Tile::new(0, TILE_KEYS) }.k()
}
