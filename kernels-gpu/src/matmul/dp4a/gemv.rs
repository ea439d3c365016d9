//! Quantized weights times a few tokens.
//!
//! Each weight is used only a few times, so the limit is memory, and the idea is to *keep it busy*:
//! every warp always has a whole tile of weights on its way, from before the previous kernel has
//! ended until the last one.
//!
//! A warp [meets the same 256 activations](crate::matmul::schedule::gemv) in tile after tile: it quantizes
//! them itself, keeps them in registers, and needs no barrier until the end. Its lanes share a tile like this:
//!
//! ```text
//!          pair 0    pair 1   ..  pair 7
//! row 0    lane 0    lane 4       lane 28
//! row 1    lane 1    lane 5       lane 29
//!   ..
//! row 4    lane 0    lane 4       lane 28
//! ```
//!
//! With time to spare, it can afford two bytes for each activation. That is [`gemv_dp2a`], and
//! [`gemv_dp4a`] is the same with one.

use core::array::from_fn;

use simt::{Shared, dynamic_shared, grid, kernel, thread, warp};

use super::dot::{ActivationBlock, Scales, add_dot, sum_of};
use crate::formats::layout::{GROUP_ROWS, Layout, Raw, Tiled, Weights};
use crate::formats::{Format, PAIR, SUPER_BLOCK, SUPER_BLOCK_PAIRS, pairs_in_block, unpack};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::quantize::{self, LANE_VALUES};
use crate::matmul::schedule::gemv::{GemvSchedule, MAX_WARPS, WarpTile};

/// The lanes that share a pair's activations.
const ROW_LANES: u32 = warp::SIZE / SUPER_BLOCK_PAIRS;
/// The rows of a tile that one lane multiplies.
const LANE_ROWS: usize = (GROUP_ROWS / ROW_LANES) as usize;

/// Tokens of floats must be aligned to 16 bytes. Launch at most a thread block for each row group along x,
/// and one for each `TOKENS` tokens along y, with at most a warp for each super-block and
/// [`shared_bytes_per_group`] for each row group of a block. It may overlap the kernel before.
#[kernel(
    max_threads = Budget::of::<F>(TOKENS, 2).threads,
    min_blocks = Budget::of::<F>(TOKENS, 2).blocks,
    F in crate::weight_formats!,
    L in [Raw, Tiled],
    TOKENS in [1, 2, 4],
)]
pub fn gemv_dp2a<F: Format, L: Layout, const TOKENS: usize>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
) {
    gemv::<F, L, TOKENS, 2>(x, w, y);
}

/// As [`gemv_dp2a`], but `x` may also be Q8_1.
#[kernel(
    max_threads = Budget::of::<F>(TOKENS, 1).threads,
    min_blocks = Budget::of::<F>(TOKENS, 1).blocks,
    F in crate::course_formats!,
    L in [Raw, Tiled],
    TOKENS in [1, 4],
)]
pub fn gemv_dp4a<F: Format, L: Layout, const TOKENS: usize>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
) {
    gemv::<F, L, TOKENS, 1>(x, w, y);
}

// ANCHOR: kernel
fn gemv<F: Format, L: Layout, const TOKENS: usize, const BYTES: usize>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
) {
    grid::allow_next();
    let schedule = GemvSchedule::new(w.row_groups(), w.columns);
    let partials = Partials::<TOKENS>::new(schedule);
    let first_token = thread::block_idx_y() * TOKENS as u32;

    let mut tile = schedule.first();
    let mut packed = fetch_first_and_wait(w, tile);
    while tile.super_block < schedule.super_blocks {
        let is_first_pass = tile.super_block < schedule.warps;
        let activations = load_activations::<F, TOKENS, BYTES>(x, first_token, tile.super_block);
        for own_group in 0..schedule.own_groups {
            let sums = multiply::<F, TOKENS, BYTES>(packed, activations);
            tile = schedule.after(tile);
            if tile.super_block < schedule.super_blocks {
                packed = fetch(w, tile);
            }
            partials.add(own_group, sums, is_first_pass);
        }
    }

    thread::sync_threads();
    partials.store_totals(y, first_token);
}

/// The products of this lane's pair of each of its rows with that pair of each token.
fn multiply<F: Format, const TOKENS: usize, const BYTES: usize>(
    packed: [F::Packed<4>; LANE_ROWS],
    activations: [[ActivationBlock<BYTES>; 2]; TOKENS],
) -> [[f32; LANE_ROWS]; TOKENS] {
    let scales = if pairs_in_block::<F>() == 1 { Scales::Shared } else { Scales::Separate };
    let mut sums = [[0.0; LANE_ROWS]; TOKENS];
    for row in 0..LANE_ROWS {
        let weights = unpack::<F>(packed[row], own_pair());
        for token in 0..TOKENS {
            // Nothing is added to −0, so the compiler can leave the addition out.
            sums[token][row] = add_dot::<F, BYTES>(-0.0, weights, activations[token], scales);
        }
    }
    sums
}
// ANCHOR_END: kernel

/// The largest thread block that an instance can have, and how many of those fit on a multiprocessor.
struct Budget {
    threads: u32,
    blocks: u32,
}

impl Budget {
    const fn of<F: Format>(tokens: usize, code_bytes: usize) -> Self {
        /// The registers of each thread, if a multiprocessor has one block of the most warps.
        const REGISTERS: usize = (64 << 10) / (MAX_WARPS * warp::SIZE) as usize;
        /// What addresses, counters, sums and one unpacked pair take.
        const FOR_THE_REST: usize = 32;
        let scales = if pairs_in_block::<F>() == 1 { 1 } else { 2 };
        let sums = if F::HAS_MIN { scales } else { 0 };
        let for_each_token = PAIR as usize * code_bytes / 4 + scales + sums;
        let for_weights = LANE_ROWS * size_of::<F::Packed<4>>() / 4;
        let needed = tokens * for_each_token + for_weights + FOR_THE_REST;

        let warps = if needed <= REGISTERS { MAX_WARPS } else { MAX_WARPS / 2 };
        Self {
            threads: warps * warp::SIZE,
            blocks: if tokens == 1 && for_weights <= 24 { 2 } else { 1 },
        }
    }
}

/// The pair of a super-block that this lane owns.
#[inline]
fn own_pair() -> u32 {
    thread::thread_idx_x() / ROW_LANES % SUPER_BLOCK_PAIRS
}

/// The `i`th row of a row group that this lane owns.
#[inline]
fn own_row(i: u32) -> u32 {
    i * ROW_LANES + thread::thread_idx_x() % ROW_LANES
}

/// The pair of each row that this lane takes from `tile`. Past the end of the rows any will do, since it
/// meets zeros.
fn pair_in_row<F: Format, L: Layout>(w: Weights<F, L>, tile: WarpTile) -> u32 {
    let pair = tile.super_block * SUPER_BLOCK_PAIRS + own_pair();
    let has_whole_super_blocks = pairs_in_block::<F>() == SUPER_BLOCK_PAIRS;
    if has_whole_super_blocks { pair } else { pair.min(w.columns / PAIR - 1) }
}

/// This lane's `i`th row of `tile`. Past the last row any will do, since its result is dropped.
fn row_in_matrix<F: Format, L: Layout>(w: Weights<F, L>, tile: WarpTile, i: usize) -> u32 {
    (tile.row_group * GROUP_ROWS + own_row(i as u32)).min(w.rows - 1)
}

/// Starts the loads of this lane's part of `tile`.
fn fetch<F: Format, L: Layout>(w: Weights<F, L>, tile: WarpTile) -> [F::Packed<4>; LANE_ROWS] {
    let (first_row, pair) = (tile.row_group * GROUP_ROWS + own_row(0), pair_in_row(w, tile));
    from_fn(|i| match L::ROWS {
        GROUP_ROWS => w.fetch_below(first_row, i as u32 * ROW_LANES, pair),
        _ => w.fetch(row_in_matrix(w, tile, i), pair),
    })
}

/// Puts the wait for the previous kernel to use, by fetching the first tile meanwhile.
fn fetch_first_and_wait<F: Format, L: Layout>(
    w: Weights<F, L>,
    tile: WarpTile,
) -> [F::Packed<4>; LANE_ROWS] {
    if L::MAY_BE_READ_EARLY {
        let packed = fetch(w, tile);
        grid::wait_for_previous();
        return packed;
    }
    // That kernel may be writing these very weights, so for now they can come only as far as the cache.
    for i in 0..LANE_ROWS {
        w.prefetch(row_in_matrix(w, tile, i), pair_in_row(w, tile));
    }
    grid::wait_for_previous();
    fetch(w, tile)
}

/// The warp quantizes a super-block of each token, and each lane collects what its pair meets.
fn load_activations<F: Format, const TOKENS: usize, const BYTES: usize>(
    x: Activations,
    first_token: u32,
    super_block: u32,
) -> [[ActivationBlock<BYTES>; 2]; TOKENS] {
    let tokens = from_fn(|token| first_token + token as u32);
    let column = super_block * SUPER_BLOCK + thread::thread_idx_x() % warp::SIZE * LANE_VALUES;
    quantize::load::<BYTES, TOKENS>(x, tokens, column).map(|quantized| {
        F::sub_blocks(own_pair()).map(|sub_block| {
            // Two neighbouring lanes have a sub-block, and each of them two of its four words' worth.
            let first_lane = 2 * sub_block;
            let codes = from_fn(|i| {
                quantized.codes[i % 2].map(|word| warp::shuffle(word, first_lane + i as u32 / 2))
            });
            let scale = warp::shuffle(quantized.scale, first_lane);
            ActivationBlock { codes, scale, sum: sum_of(&codes) as f32 }
        })
    })
}

/// The dynamic shared memory that a thread block of `warps` needs for each of its row groups.
pub const fn shared_bytes_per_group(warps: u32, tokens: u32) -> u32 {
    warps * tokens * GROUP_ROWS * size_of::<f32>() as u32
}

/// Each warp's partial sums of the block's outputs, in shared memory as `[warp][row group][token][row]`.
#[derive(Clone, Copy)]
struct Partials<const TOKENS: usize> {
    sums: Shared<f32>,
    outputs: u32,
    warps: u32,
}

impl<const TOKENS: usize> Partials<TOKENS> {
    const GROUP_OUTPUTS: u32 = TOKENS as u32 * GROUP_ROWS;

    fn new(schedule: GemvSchedule) -> Self {
        let outputs = schedule.own_groups * Self::GROUP_OUTPUTS;
        Self { sums: dynamic_shared(), outputs, warps: schedule.warps }
    }

    /// Adds each lane's `sums` for a tile of the block's row group number `own_group`.
    fn add(self, own_group: u32, sums: [[f32; LANE_ROWS]; TOKENS], is_first_pass: bool) {
        let (warp, pair) = (thread::thread_idx_x() / warp::SIZE, own_pair());
        let group = warp * self.outputs + own_group * Self::GROUP_OUTPUTS;
        let ours = self.sums.offset(group + own_row(pair / 2));
        let sums = sums.map(sum_over_pairs);
        if pair.is_multiple_of(2) {
            let load = |token: usize| ours.load(token as u32 * GROUP_ROWS);
            let before: [f32; TOKENS] =
                from_fn(|token| if is_first_pass { 0.0 } else { load(token) });
            for token in 0..TOKENS {
                ours.store(token as u32 * GROUP_ROWS, before[token] + sums[token]);
            }
        }
    }

    /// Adds up the warps' sums, always in the same order, and writes the outputs.
    fn store_totals(self, y: Epilogue, first_token: u32) {
        let mut output = thread::thread_idx_x();
        while output < self.outputs {
            let of_warp = |warp: u32| {
                if warp < self.warps { self.sums.load(warp * self.outputs + output) } else { 0.0 }
            };
            let total = (0..MAX_WARPS).map(of_warp).sum();
            let first_row = GemvSchedule::row_group(output / Self::GROUP_OUTPUTS) * GROUP_ROWS;
            let token = output % Self::GROUP_OUTPUTS / GROUP_ROWS;
            y.store(first_token + token, first_row + output % GROUP_ROWS, total);
            output += thread::block_dim_x();
        }
    }
}

/// Adds four values over the eight pairs, leaving the sum of value `i` with pairs `2i` and `2i + 1`.
///
/// A lane hands over the half of its values that it won't end up with, so it takes 4 shuffles, not 12.
#[inline]
fn sum_over_pairs([a, b, c, d]: [f32; LANE_ROWS]) -> f32 {
    let trade = |low: f32, high: f32, distance: u32| {
        let (kept, given) = if own_pair() & distance == 0 { (low, high) } else { (high, low) };
        kept + warp::shuffle_xor(given, distance * ROW_LANES)
    };
    let sum = trade(trade(a, c, 4), trade(b, d, 4), 2);
    sum + warp::shuffle_xor(sum, ROW_LANES)
}
