//! Adds up the sums of a [GEMV](crate::matmul::gemv)'s warps, each of which has had other columns.

use simt::{Shared, Tier, dynamic_shared, thread, warp};

use super::{Epilogue, Operands};
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::schedule::gemv::{GemvSchedule, MAX_WARPS};

/// Which sum a thread adds up. If there are two matrices, neighbouring threads have the same output of both.
#[derive(Clone, Copy)]
pub struct Place {
    /// 0 or 1.
    pub matrix: u32,
    /// Among the block's.
    pub token: u32,
    /// In the matrix.
    pub row: u32,
    own_group: u32,
}

/// Each warp's partial sums of the block's outputs, in shared memory as `[row group][warp][token][row]`.
#[derive(Clone, Copy)]
pub struct Partials {
    sums: Shared<f32>,
    group_outputs: u32,
    block_outputs: u32,
    schedule: GemvSchedule,
}

impl Partials {
    /// For so many `tokens`, in dynamic shared memory after `bytes_before`.
    #[inline]
    pub fn new(schedule: GemvSchedule, tokens: u32, bytes_before: u32) -> Self {
        let sums = dynamic_shared::<u8>().offset(bytes_before).cast();
        let group_outputs = tokens * GROUP_ROWS;
        let block_outputs = schedule.groups.count * group_outputs;
        Self { sums, group_outputs, block_outputs, schedule }
    }

    /// Those of `warp` for the block's row group number `own_group`.
    #[inline]
    pub fn of(self, warp: u32, own_group: u32) -> Shared<f32> {
        self.sums
            .offset(own_group * self.schedule.warps * self.group_outputs)
            .offset(warp * self.group_outputs)
    }

    /// That of this lane, in a warp whose `first` lane has the sum with that number. Lanes past the last repeat it.
    #[inline]
    fn place(self, first: u32) -> Place {
        let (groups, number) =
            (self.schedule.groups, (first + warp::lane_id()).min(self.block_outputs - 1));
        let (output, matrix) = (number >> (groups.matrices - 1), number & (groups.matrices - 1));
        let own_group = output / self.group_outputs * groups.matrices + matrix;
        let (token, in_group) = (output % self.group_outputs / GROUP_ROWS, output % GROUP_ROWS);
        Place { matrix, token, row: groups.find(own_group).1 * GROUP_ROWS + in_group, own_group }
    }

    /// Loads what the epilogue needs for the first sums of `warp`. The kernel's end needn't wait for a load that is made at
    /// its start.
    #[inline(always)]
    pub fn load_ahead(self, y: Epilogue, first_token: u32, warp: u32) -> Operands<1> {
        match has_room_to_load_ahead() {
            true => self.load_operands(y, first_token, warp * warp::SIZE),
            false => Operands::NEUTRAL,
        }
    }

    /// The same for a warp's sums from number `first` on.
    #[inline(always)]
    fn load_operands(self, y: Epilogue, first_token: u32, first: u32) -> Operands<1> {
        if y.is_bare() || first >= self.block_outputs {
            return Operands::NEUTRAL;
        }
        // Through a shuffle, the compiler can't see that these addresses could be worked out early, and kept in registers.
        let Place { token, row, .. } = self.place(warp::shuffle(first, 0));
        y.load_operands(|_| (first_token + token, row as usize))
    }

    /// The block adds up the warps' sums, always in the same order, and stores what `finish` makes of each. Each warp has
    /// the `operands` that it has [loaded ahead](Self::load_ahead), and calls `finish` with all its lanes.
    #[inline(always)]
    pub fn store_totals(
        self,
        y: Epilogue,
        first_token: u32,
        mut operands: Operands<1>,
        finish: impl Fn(f32, Place) -> f32,
    ) {
        const { assert!(MAX_WARPS == 16, "the tree has a leaf for each warp") };
        let GemvSchedule { groups, warps, .. } = self.schedule;
        let mut first = warp::broadcast_warp_id() * warp::SIZE;
        if !has_room_to_load_ahead() {
            operands = self.load_operands(y, first_token, first);
        }
        while first < self.block_outputs {
            let place @ Place { matrix, token, row, own_group } = self.place(first);
            let of_first_warp = self.of(0, own_group).offset(token * GROUP_ROWS + row % GROUP_ROWS);
            let of_warp = |warp: u32| {
                if warp < warps { of_first_warp.load(warp * self.group_outputs) } else { 0.0 }
            };
            // The whole card waits for these additions, which in a tree don't wait for one another.
            let [a, b, c, d] = [0, 4, 8, 12]
                .map(|i| (of_warp(i) + of_warp(i + 1)) + (of_warp(i + 2) + of_warp(i + 3)));
            let sum = finish((a + b) + (c + d), place);
            let up = if groups.matrices == 2 { warp::shuffle_xor(sum, 1) } else { 1.0 };
            // Lanes that store nothing have loaded a neighbour's operands, which may be what that one overwrites.
            warp::sync_warp();
            if first + warp::lane_id() < self.block_outputs && matrix == 0 {
                y.store_with([sum], [up], operands, |_| (first_token + token, row as usize));
            }
            first += thread::block_dim_x();
            if first < self.block_outputs {
                operands = self.load_operands(y, first_token, first);
            }
        }
    }
}

/// Older cards take more registers for the same code, and the largest instances would spill.
#[inline]
fn has_room_to_load_ahead() -> bool {
    simt::tier() == Tier::Sm90a
}
