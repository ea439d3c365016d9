//! Quantized weights times up to four tokens, with the weights going from global memory straight to registers.
//!
//! Each weight is used only a few times, so the limit is memory, and the idea is to *keep it busy*:
//! every warp always has a whole tile of weights on its way, from before the previous kernel has
//! ended until the last one.
//!
//! A warp [meets the same 256 activations](super::schedule::gemv) in tile after tile: it converts them itself,
//! keeps them in registers, and needs no barrier until the end. A lane takes one of the tile's eight pairs
//! in every fourth row. What it multiplies them with is up to a [`Multiplier`]:
//! [integer dot products](super::dp4a::gemv), or [tensor cores](super::mma::gemv_direct).

use core::array::from_fn;

use simt::{Shared, dynamic_shared, grid, thread, warp};

use super::epilogue::Epilogue;
use super::prologue::Activations;
use super::schedule::gemv::{GemvSchedule, MAX_WARPS, WarpTile};
use crate::formats::layout::{GROUP_ROWS, Layout, Weights};
use crate::formats::{Format, PAIR, SUPER_BLOCK_PAIRS, pairs_in_block};

/// The lanes that have the same pair.
pub const ROW_LANES: u32 = warp::SIZE / SUPER_BLOCK_PAIRS;
/// The rows of a tile that one lane multiplies.
pub const LANE_ROWS: usize = (GROUP_ROWS / ROW_LANES) as usize;

/// A lane's pair of each of its rows, as it comes from memory.
pub type Fetched<F> = [<F as Format>::Packed<4>; LANE_ROWS];

/// A warp's activations for one super-block, in the form that an instruction takes.
pub trait Multiplier<F: Format> {
    /// The tokens that it has.
    const TOKENS: u32;
    /// The dynamic shared memory that a warp needs to load them.
    const SHARED_BYTES: u32 = 0;
    /// What a lane has of a tile's sums.
    type Sums;

    /// The pair of a super-block that this lane owns.
    fn own_pair() -> u32;
    /// The first of its rows in a row group.
    fn own_first_row() -> u32;
    /// Loads super-block `super_block` of its tokens, through the warp's own `memory`.
    fn load(x: Activations, first_token: u32, super_block: u32, memory: Shared<u8>) -> Self;
    /// Multiplies them with a tile.
    fn multiply(&self, weights: Fetched<F>) -> Self::Sums;
    /// Has the warp add its sums to `partials`, which are `[token][row]`, or on its first pass store them there.
    fn accumulate(sums: Self::Sums, partials: Shared<f32>, is_first_pass: bool);
}

/// The dynamic shared memory that a thread block of `warps` needs for each of its row groups.
pub const fn shared_bytes_per_group(warps: u32, tokens: u32) -> u32 {
    warps * tokens * GROUP_ROWS * size_of::<f32>() as u32
}

// ANCHOR: mainloop
/// The whole kernel. Each sum goes through `check(token, row, sum)` on its way to the epilogue.
///
/// Tokens of floats must be aligned to 16 bytes. Launch at most a thread block for each row group along x,
/// and one for each `M::TOKENS` tokens along y. A block has at most a warp for each super-block,
/// `M::SHARED_BYTES` for each warp, and [`shared_bytes_per_group`] for each of its row groups.
pub fn gemv<F: Format, L: Layout, M: Multiplier<F>>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    check: impl Fn(u32, u32, f32) -> f32,
) {
    grid::allow_next();
    let schedule = GemvSchedule::new(w.row_groups(), w.columns);
    let first_token = thread::block_idx_y() * M::TOKENS;
    let mut tile = schedule.first();
    let warp = tile.super_block;
    let own_memory = dynamic_shared::<u8>().offset(warp * M::SHARED_BYTES);
    let partials = Partials::new(schedule, M::TOKENS, schedule.warps * M::SHARED_BYTES);

    let mut fetched = fetch_ahead::<F, L, M>(w, tile);
    prefetch_ahead::<F, L, M>(w, schedule, tile);
    grid::wait_for_previous();
    while schedule.has(tile) {
        let is_first_pass = tile.super_block == warp;
        let activations = M::load(x, first_token, tile.super_block, own_memory);
        for own_group in 0..schedule.own_groups {
            let weights = fetched.unwrap_or_else(|| fetch::<F, L, M>(w, tile));
            prefetch_ahead::<F, L, M>(w, schedule, schedule.after(tile));
            let sums = activations.multiply(weights);
            tile = schedule.after(tile);
            if schedule.has(tile) {
                fetched = fetch_ahead::<F, L, M>(w, tile);
            }
            M::accumulate(sums, partials.of(warp, own_group), is_first_pass);
        }
    }

    thread::sync_threads();
    partials.for_each_total(|token, row, sum| {
        y.store(first_token + token, row, check(first_token + token, row, sum));
    });
}
// ANCHOR_END: mainloop

/// The pair of each row that this lane takes from `tile`. Past the end of the rows any will do, since it
/// meets zeros.
fn pair_in_row<F: Format, L: Layout, M: Multiplier<F>>(w: Weights<F, L>, tile: WarpTile) -> u32 {
    let pair = tile.super_block * SUPER_BLOCK_PAIRS + M::own_pair();
    let has_whole_super_blocks = pairs_in_block::<F>() == SUPER_BLOCK_PAIRS;
    if has_whole_super_blocks { pair } else { pair.min(w.columns / PAIR - 1) }
}

/// This lane's `i`th row of `tile`. Past the last of `rows` any will do, since its result is dropped.
fn row_in_matrix<F: Format, M: Multiplier<F>>(rows: u32, tile: WarpTile, i: usize) -> u32 {
    (tile.row_group * GROUP_ROWS + i as u32 * ROW_LANES + M::own_first_row()).min(rows - 1)
}

/// Starts the loads of this lane's part of `tile`.
fn fetch<F: Format, L: Layout, M: Multiplier<F>>(w: Weights<F, L>, tile: WarpTile) -> Fetched<F> {
    let first_row = tile.row_group * GROUP_ROWS + M::own_first_row();
    let pair = pair_in_row::<F, L, M>(w, tile);
    from_fn(|i| match L::ROWS {
        GROUP_ROWS => w.fetch_below(first_row, i as u32 * ROW_LANES, pair),
        _ => w.fetch(row_in_matrix::<F, M>(w.rows, tile, i), pair),
    })
}

/// Repacked weights come to registers ahead of their turn, even before the previous kernel has ended.
fn fetch_ahead<F: Format, L: Layout, M: Multiplier<F>>(
    w: Weights<F, L>,
    tile: WarpTile,
) -> Option<Fetched<F>> {
    L::MAY_BE_READ_EARLY.then(|| fetch::<F, L, M>(w, tile))
}

/// Raw weights come only as far as the L2 cache. The previous kernel may be writing them, and they take so
/// many loads that the activations would queue behind those.
fn prefetch_ahead<F: Format, L: Layout, M: Multiplier<F>>(
    w: Weights<F, L>,
    schedule: GemvSchedule,
    tile: WarpTile,
) {
    if !L::MAY_BE_READ_EARLY && schedule.has(tile) {
        for i in 0..LANE_ROWS {
            w.prefetch(row_in_matrix::<F, M>(w.rows, tile, i), pair_in_row::<F, L, M>(w, tile));
        }
    }
}

/// Each warp's partial sums of the block's outputs, in shared memory as `[warp][row group][token][row]`.
#[derive(Clone, Copy)]
struct Partials {
    sums: Shared<f32>,
    group_outputs: u32,
    block_outputs: u32,
    warps: u32,
}

impl Partials {
    #[inline]
    fn new(schedule: GemvSchedule, tokens: u32, bytes_before: u32) -> Self {
        let sums = dynamic_shared::<u8>().offset(bytes_before).cast();
        let group_outputs = tokens * GROUP_ROWS;
        let block_outputs = schedule.own_groups * group_outputs;
        Self { sums, group_outputs, block_outputs, warps: schedule.warps }
    }

    /// Those of `warp` for the block's row group number `own_group`.
    #[inline]
    fn of(self, warp: u32, own_group: u32) -> Shared<f32> {
        self.sums.offset(warp * self.block_outputs + own_group * self.group_outputs)
    }

    /// The block adds up the warps' sums, always in the same order, and calls `finish(token, row, sum)`.
    fn for_each_total(self, finish: impl Fn(u32, u32, f32)) {
        let mut output = thread::thread_idx_x();
        while output < self.block_outputs {
            let of_warp =
                |warp: u32| if warp < self.warps { self.of(warp, 0).load(output) } else { 0.0 };
            let first_row = GemvSchedule::row_group(output / self.group_outputs) * GROUP_ROWS;
            let token = output % self.group_outputs / GROUP_ROWS;
            finish(token, first_row + output % GROUP_ROWS, (0..MAX_WARPS).map(of_warp).sum());
            output += thread::block_dim_x();
        }
    }
}

/// Adds `sums` to the partial sums that are `stride` apart from `first` on, or on the first pass stores them.
#[inline]
pub fn add_to<const N: usize>(
    first: Shared<f32>,
    stride: u32,
    sums: [f32; N],
    is_first_pass: bool,
) {
    let before: [f32; N] =
        from_fn(|i| if is_first_pass { 0.0 } else { first.load(i as u32 * stride) });
    for i in 0..N {
        first.store(i as u32 * stride, before[i] + sums[i]);
    }
}

/// The sum of what two lanes `distance` apart have of `low`, in the one that `takes_low`, and of `high` in the other.
///
/// A lane hands over the value that it won't end up with, so two sums take one shuffle.
#[inline]
pub fn trade(low: f32, high: f32, takes_low: bool, distance: u32) -> f32 {
    let (kept, given) = if takes_low { (low, high) } else { (high, low) };
    kept + warp::shuffle_xor(given, distance)
}
