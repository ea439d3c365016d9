//! Where a warp's accumulators go: to `y`, or to a slot of partial sums.
//!
//! An accumulator's rows are rows of weights, and its columns are tokens.

use core::array::from_fn;

use simt::tensor::{Accumulator, AccumulatorTile, Position};
use simt::{Global, GlobalMut, Parameter, warp};

use super::Epilogue;
use super::usual::UsualEpilogue;
use crate::formats::Float;
use crate::formats::kind::with_float;
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::stream_k::StreamK;

/// The most fragments of tokens in a tile.
const WIDEST: usize = 16;

/// The epilogue of a GEMM on tensor cores.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct GemmEpilogue {
    /// Where whole sums go.
    pub y: Epilogue,
    /// The same, for the widest tiles.
    pub usual: UsualEpilogue,
    /// The slots, as `[slot][cohort][row group][fragment][lane]`.
    pub partials: GlobalMut<Accumulator>,
    /// What sums are multiplied by, to undo the scaling of their operands. There is one for each token of
    /// each tile, so that a load need not wait for a test.
    pub factors: Global<f32>,
    /// That of all tokens, if there are no `factors`.
    pub common_factor: f32,
}

impl GemmEpilogue {
    /// The part of one warp, which has row group `group` of `tile` in the cohort that `schedule` is of.
    #[inline]
    pub fn of_warp(self, schedule: StreamK, tile: u32, group: u32) -> WarpEpilogue {
        WarpEpilogue { all: self, schedule, tile, group }
    }
}

/// The outputs of one row group of one tile.
#[derive(Clone, Copy)]
pub struct WarpEpilogue {
    all: GemmEpilogue,
    schedule: StreamK,
    tile: u32,
    group: u32,
}

impl WarpEpilogue {
    /// Whether any of fragment `fragment` is inside `y`.
    pub fn has(self, fragment: u32) -> bool {
        let first_token = self.first_token() + fragment * FRAGMENT_TOKENS;
        self.first_row() < self.all.y.rows && first_token < self.all.y.tokens
    }

    /// Whether all its outputs are inside `y`.
    #[inline]
    fn is_inside(self) -> bool {
        let end = self.first_token() + self.schedule.fragments * FRAGMENT_TOKENS;
        self.first_row() + GROUP_ROWS <= self.all.y.rows && end <= self.all.y.tokens
    }

    /// Stores what this warp has summed over its work tile.
    #[inline(always)]
    pub fn store_work_tile<const FRAGMENTS: usize>(self, sums: &AccumulatorTile<FRAGMENTS>) {
        const { assert!(FRAGMENTS <= WIDEST, "a lane holds the factors of two fragments") };
        if let Some(slot) = self.schedule.own_slot(self.tile) {
            for fragment in 0..FRAGMENTS as u32 {
                if self.has(fragment) {
                    self.partial(slot, fragment).store_vector(0_u32, sums[fragment as usize]);
                }
            }
        } else {
            self.store(0, sums, self.factors_by_shuffle(FRAGMENTS as u32));
        }
        // The edges made lanes go different ways. Once the compiler knows that they are together again, it
        // can keep the next tile's counters in the warp's uniform registers.
        warp::sync_warp();
    }

    /// The sum of a split tile's partial sums, in the order of their slots: so the bits are the same each time.
    pub fn add_up(self, fragment: u32) -> Accumulator {
        /// The loads that a lane has under way at once.
        const BATCH: usize = 8;
        let (mut slots, mut total) = (self.schedule.slots(self.tile), [0.0; 4]);
        while !slots.is_empty() {
            let partials: [Accumulator; BATCH] = from_fn(|i| match slots.start + i as u32 {
                slot if slot < slots.end => self.partial(slot, fragment).load_vector(0_u32),
                _ => [0.0; 4],
            });
            for partial in &partials {
                total = from_fn(|i| total[i] + partial[i]);
            }
            slots.start += BATCH as u32;
        }
        total
    }

    /// The factors of this lane's two tokens in a fragment.
    #[inline]
    pub fn factors(self, fragment: u32) -> [f32; 2] {
        let GemmEpilogue { factors, common_factor, .. } = self.all;
        if factors.address() == 0 {
            return [common_factor; 2];
        }
        factors
            .load_vector(self.first_token() + fragment * FRAGMENT_TOKENS + Position::first_column())
    }

    /// The same for any of up to 16 `fragments`. Beside a wide tile there are no registers for all their
    /// factors: so each quad loads those of one fragment in eight, and hands them out when they are needed.
    #[inline]
    fn factors_by_shuffle(self, fragments: u32) -> impl Fn(u32) -> [f32; 2] {
        const QUADS: u32 = warp::SIZE / 4;
        let held = |first: u32| self.factors((first + warp::lane_id() / 4).min(fragments - 1));
        let first_eight = held(0);
        let second_eight = if fragments > QUADS { held(QUADS) } else { first_eight };
        move |fragment| {
            let held = if fragment < QUADS { first_eight } else { second_eight };
            held.map(|factor| warp::shuffle_from_quad(factor, fragment % QUADS))
        }
    }

    /// Stores whole sums from `first_fragment` on, each times its `factors`.
    #[inline(always)]
    pub fn store<const FRAGMENTS: usize>(
        self,
        first_fragment: u32,
        sums: &AccumulatorTile<FRAGMENTS>,
        factors: impl Fn(u32) -> [f32; 2],
    ) {
        let y = self.all.y;
        if self.first_row() >= y.rows || !y.is_for_tensor_cores(self.first_row() / GROUP_ROWS) {
            return;
        }
        let scaled = |fragment: u32, sums: Accumulator| {
            let factors = factors(fragment);
            OneRow::gather(from_fn(|i| sums[i] * factors[i % 2]))
        };
        let row = self.first_row() + OneRow::row();
        let token = self.first_token() + first_fragment * FRAGMENT_TOKENS + OneRow::first_column();
        let store_fragment = |fragment: u32, sums: Accumulator| {
            let place = |i| (token + fragment * FRAGMENT_TOKENS + i as u32, row as usize);
            y.store_all(scaled(fragment, sums), place);
        };
        if FRAGMENTS == 1 {
            store_fragment(0, sums[0]);
        } else if y.is_bare()
            || const { FRAGMENTS == WIDEST } && self.all.usual.applies() && self.is_inside()
        {
            let mut sums = from_fn(|fragment| scaled(fragment as u32, sums[fragment]));
            if const { FRAGMENTS == WIDEST } && !y.is_bare() {
                self.all.usual.finish(y, [token, row], self.schedule.fragments, &mut sums);
            }
            with_float!(y.y.kind, T => store_bare::<T, FRAGMENTS>(y, token, row, &sums));
        } else {
            // Unrolled, all that an output may need would be several times the size of the kernel. But a
            // register can't be chosen at run time: so each turn takes the first fragment, and rotates the array.
            let mut sums = *sums.fragments();
            for fragment in 0..self.schedule.fragments {
                store_fragment(fragment, sums[0]);
                sums = from_fn(|fragment| sums[(fragment + 1) % FRAGMENTS]);
            }
        }
    }

    /// This lane's partial sums of a fragment in `slot`.
    #[inline]
    fn partial(self, slot: u32, fragment: u32) -> GlobalMut<f32> {
        let StreamK { cohorts, cohort, row_groups, fragments, .. } = self.schedule;
        let group = (slot * cohorts + cohort) * row_groups + self.group;
        let first = self.all.partials.offset(group * fragments * warp::SIZE + warp::lane_id());
        first.offset(fragment * warp::SIZE).cast()
    }

    #[inline]
    fn first_row(self) -> u32 {
        (self.schedule.first_group(self.tile) + self.group) * GROUP_ROWS
    }

    #[inline]
    fn first_token(self) -> u32 {
        self.schedule.token_tile(self.tile) * self.schedule.fragments * FRAGMENT_TOKENS
    }
}

/// For sums that only need storing, as [`OneRow`] has them. The first is that of `token` and `row`.
fn store_bare<T: Float, const FRAGMENTS: usize>(
    Epilogue { y, tokens, rows, .. }: Epilogue,
    token: u32,
    row: u32,
    sums: &[[f32; 4]; FRAGMENTS],
) {
    let (mut first, stride) = (y.at::<T>((token, row as usize)), y.stride as usize);
    let tokens_left = if row < rows { tokens.saturating_sub(token) } else { 0 };
    for fragment in 0..FRAGMENTS {
        for i in 0..4 {
            if fragment as u32 * FRAGMENT_TOKENS + (i as u32) < tokens_left {
                first.store(i * stride, T::narrow(sums[fragment][i]));
            }
        }
        first = first.offset(FRAGMENT_TOKENS as usize * stride);
    }
}

/// A fragment in which each lane has four tokens of one row, and not two tokens of two.
///
/// A store then covers all 16 rows of two tokens, and not 8 rows of four. That is half as many stretches
/// of memory, and with 16-bit outputs it makes them whole sectors, which L2 takes much faster.
pub(super) struct OneRow;

impl OneRow {
    /// Neighbouring lanes trade: the even one ends up with the upper row, and the odd one with the lower.
    #[inline]
    pub(super) fn gather([a, b, c, d]: Accumulator) -> [f32; 4] {
        let is_even = warp::lane_id().is_multiple_of(2);
        let given = if is_even { [c, d] } else { [a, b] };
        let [e, f] = given.map(|sum| warp::shuffle_xor(sum, 1));
        if is_even { [a, b, e, f] } else { [e, f, c, d] }
    }

    #[inline]
    pub(super) fn row() -> u32 {
        Position::row_in_half(warp::lane_id() as usize % 2)
    }

    #[inline]
    pub(super) fn first_column() -> u32 {
        Position::first_column() / 4 * 4
    }
}
