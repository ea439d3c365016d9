//! Where the accumulators of a [grouped](crate::matmul::schedule::grouped) GEMM go: each column to the row of its slot.

use core::array::from_fn;

use simt::tensor::AccumulatorTile;
use simt::{Global, Parameter, warp};

use super::Epilogue;
use super::tile::OneRow;
use crate::experts::SlotTile;
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::grouped::Grouped;

/// The epilogue of such a GEMM.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct GroupedEpilogue {
    /// It has a token for each slot, and one of its bias for each expert.
    pub y: Epilogue,
    /// The slot at each place.
    pub slots: Global<u32>,
    /// What the sums of each place are multiplied by.
    pub factors: Global<f32>,
}

impl GroupedEpilogue {
    /// Stores the `sums` of a warp that has row group `group` of `tile`.
    #[inline(always)]
    pub fn store<const FRAGMENTS: usize>(
        self,
        schedule: Grouped,
        tile: u32,
        group: u32,
        sums: &AccumulatorTile<FRAGMENTS>,
    ) {
        const { assert!(FRAGMENTS <= 8, "a lane holds the slots of two places") };
        let SlotTile { expert, first_place, count } = schedule.slots(tile);
        let (group, groups) = (schedule.first_group(tile) + group, self.y.rows / GROUP_ROWS);
        if group >= groups
            || !self.y.is_for_tensor_cores((expert - schedule.first_expert) * groups + group)
        {
            return;
        }
        // One round of loads serves the whole tile. A place past the last gets a slot that `y` doesn't have.
        let held = [0, 1].map(|i| match 2 * warp::lane_id() + i {
            place if place < count => {
                (self.slots.load(first_place + place), self.factors.load(first_place + place))
            }
            _ => (u32::MAX, 0.0),
        });
        let (y, row) = (self.y.of_expert(expert), group * GROUP_ROWS + OneRow::row());

        // A register can't be chosen at run time: so each turn takes the first fragment, and rotates the array.
        let mut sums = *sums.fragments();
        for first in (0..count).step_by(FRAGMENT_TOKENS as usize) {
            let holder = |i: usize| (first + OneRow::first_column() + i as u32) / 2;
            let slots: [u32; 4] = from_fn(|i| warp::shuffle(held[i % 2].0, holder(i)));
            let gathered = OneRow::gather(sums[0]);
            let scaled: [f32; 4] =
                from_fn(|i| gathered[i] * warp::shuffle(held[i % 2].1, holder(i)));
            y.store_all(scaled, |i| (slots[i], row as usize));
            sums = from_fn(|fragment| sums[(fragment + 1) % FRAGMENTS]);
        }
        warp::sync_warp();
    }
}
