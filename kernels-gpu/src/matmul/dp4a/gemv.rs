//! Quantized weights times a few tokens.
//!
//! Each weight is used only a few times, so the limit is memory, and the idea is to *keep it busy*:
//! every warp always has a whole patch of weights on its way, from before the previous kernel has
//! ended until the last one.
//!
//! A warp [meets the same 256 activations](crate::matmul::schedule::gemv) in patch after patch: it quantizes them itself,
//! keeps them in registers, and needs no barrier until the end. Its lanes share a patch like this:
//!
//! ```text
//!          slice 0   slice 1  ..  slice 7
//! row 0    lane 0    lane 4       lane 28
//! row 1    lane 1    lane 5       lane 29
//!   ..
//! row 4    lane 0    lane 4       lane 28
//! ```

use core::array::from_fn;

use simt::{Global, Shared, dynamic_shared, grid, kernel, thread, warp};

use super::dot::{ActivationRun, add_dot, sum_of};
use crate::formats::layout::{GROUP_ROWS, Layout, Raw, Tiled, Weights};
use crate::formats::{Format, SLICE, SPAN, SPAN_SLICES, unpack};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;
use crate::matmul::prologue::quantize::{OCTET, load_octets};
use crate::matmul::schedule::gemv::{MAX_WARPS, Patch, Walk};

/// The lanes that share a slice of the activations.
const ROW_LANES: u32 = warp::SIZE / SPAN_SLICES;
/// The rows of a patch that one lane multiplies.
const LANE_ROWS: usize = (GROUP_ROWS / ROW_LANES) as usize;

/// The most warps whose tokens and patches all fit in a multiprocessor's registers.
const fn max_warps<F: Format>(tokens: usize) -> u32 {
    if 12 * tokens + size_of::<F::Packed<4>>() <= 84 { MAX_WARPS } else { MAX_WARPS / 2 }
}

/// How many blocks of the largest size fit in those registers: two, with one token of small slices.
const fn blocks_at_once(packed_bytes: usize, tokens: usize) -> u32 {
    if tokens == 1 && packed_bytes <= 24 { 2 } else { 1 }
}

// ANCHOR: kernel
/// Launch at most a block for each group along x, and one for each `TOKENS` tokens along y, with at
/// most a warp for each span and [`shared_bytes_per_group`] for each group of a block. It may overlap
/// the kernel before.
#[kernel(
    max_threads = max_warps::<F>(TOKENS) * warp::SIZE,
    min_blocks = blocks_at_once(size_of::<F::Packed<4>>(), TOKENS),
    F in crate::weight_formats!,
    L in [Raw, Tiled],
    TOKENS in [1, 2, 4, 8],
)]
pub fn gemv_dp4a<F: Format, L: Layout, const TOKENS: usize>(
    x: Global<u8>,
    w: Global<u8>,
    y: Output,
    problem: Problem,
) {
    grid::allow_next();
    let weights = Weights::<F, L>::new(w, problem.w_stride);
    let walk = Walk::new(problem);
    let partials = Partials::<TOKENS>::new(walk);
    let first_token = thread::block_idx_y() * TOKENS as u32;

    let mut patch = walk.first();
    let mut packed = fetch_first_and_wait(weights, problem, patch);
    while patch.span < walk.spans {
        let is_first_span = patch.span < walk.warps;
        let x = load_activations::<F, TOKENS>(x, problem, first_token, patch.span);
        for slot in 0..walk.own_groups {
            let sums = multiply::<F, TOKENS>(packed, x);
            patch = walk.after(patch);
            if patch.span < walk.spans {
                packed = fetch(weights, problem, patch);
            }
            partials.add(slot, sums, is_first_span);
        }
    }

    thread::sync_threads();
    partials.store_totals(y, first_token);
}

/// The products of this lane's slice of each of its rows with that slice of each token.
fn multiply<F: Format, const TOKENS: usize>(
    packed: [F::Packed<4>; LANE_ROWS],
    activations: [[ActivationRun; 2]; TOKENS],
) -> [[f32; LANE_ROWS]; TOKENS] {
    let weights = packed.map(|packed| unpack::<F>(packed, own_slice()));
    let has_one_scale = F::SLICES == 1;
    let mut sums = [[0.0; LANE_ROWS]; TOKENS];
    for token in 0..TOKENS {
        for row in 0..LANE_ROWS {
            sums[token][row] = add_dot::<F>(0.0, weights[row], activations[token], has_one_scale);
        }
    }
    sums
}
// ANCHOR_END: kernel

/// The slice of a span that this lane owns.
fn own_slice() -> u32 {
    thread::thread_idx_x() / ROW_LANES % SPAN_SLICES
}

/// The `i`th row of a group that this lane owns.
fn own_row(i: u32) -> u32 {
    i * ROW_LANES + thread::thread_idx_x() % ROW_LANES
}

/// The slice of each row that this lane takes from `patch`. Past the end of the rows any slice will
/// do, since it meets zeros.
fn slice_in_row<F: Format>(problem: Problem, patch: Patch) -> u32 {
    let slice = patch.span * SPAN_SLICES + own_slice();
    if F::SLICES == SPAN_SLICES { slice } else { slice.min(problem.k / SLICE - 1) }
}

/// This lane's `i`th row of `patch`. Past the last row any will do, since its result is dropped.
fn row_in_matrix(problem: Problem, patch: Patch, i: usize) -> u32 {
    (patch.group * GROUP_ROWS + own_row(i as u32)).min(problem.n - 1)
}

/// Starts the loads of this lane's share of `patch`.
fn fetch<F: Format, L: Layout>(
    weights: Weights<F, L>,
    problem: Problem,
    patch: Patch,
) -> [F::Packed<4>; LANE_ROWS] {
    let slice = slice_in_row::<F>(problem, patch);
    from_fn(|i| match L::ROWS {
        GROUP_ROWS => {
            weights.fetch_below(patch.group * GROUP_ROWS + own_row(0), i as u32 * ROW_LANES, slice)
        }
        _ => weights.fetch(row_in_matrix(problem, patch, i), slice),
    })
}

/// Puts the wait for the previous kernel to use, by fetching the first patch meanwhile.
fn fetch_first_and_wait<F: Format, L: Layout>(
    weights: Weights<F, L>,
    problem: Problem,
    patch: Patch,
) -> [F::Packed<4>; LANE_ROWS] {
    if L::IS_CONSTANT {
        let packed = fetch(weights, problem, patch);
        grid::wait_for_previous();
        return packed;
    }
    // That kernel may be writing these very weights, so for now they can come only as far as the cache.
    for i in 0..LANE_ROWS {
        weights.prefetch(row_in_matrix(problem, patch, i), slice_in_row::<F>(problem, patch));
    }
    grid::wait_for_previous();
    fetch(weights, problem, patch)
}

/// The warp quantizes a span of each token, and each lane collects the two runs of its slice.
fn load_activations<F: Format, const TOKENS: usize>(
    x: Global<u8>,
    problem: Problem,
    first_token: u32,
    span: u32,
) -> [[ActivationRun; 2]; TOKENS] {
    let column = span * SPAN + thread::thread_idx_x() % warp::SIZE * OCTET;
    load_octets(x, problem, from_fn(|t| first_token + t as u32), column).map(|octet| {
        let runs = F::runs(own_slice());
        runs.map(|run| {
            // Lanes 2·run and 2·run + 1 hold the run's two octets.
            let codes = from_fn(|i| warp::shuffle(octet.codes[i % 2], 2 * run + i as u32 / 2));
            ActivationRun {
                codes,
                scale: warp::shuffle(octet.scale, 2 * run),
                sum: sum_of(&codes) as f32,
            }
        })
    })
}

/// The dynamic shared memory that a block of `warps` needs for each of its groups.
pub const fn shared_bytes_per_group(warps: u32, tokens: u32) -> u32 {
    warps * tokens * GROUP_ROWS * size_of::<f32>() as u32
}

/// Each warp's share of the block's outputs, in shared memory as `[warp][group][token][row]`.
#[derive(Clone, Copy)]
struct Partials<const TOKENS: usize> {
    sums: Shared<f32>,
    outputs: u32,
    warps: u32,
}

impl<const TOKENS: usize> Partials<TOKENS> {
    fn new(walk: Walk) -> Self {
        Self {
            sums: dynamic_shared(),
            outputs: walk.own_groups * TOKENS as u32 * GROUP_ROWS,
            warps: walk.warps,
        }
    }

    /// Adds each lane's `sums` for a patch of the block's group number `slot`.
    fn add(self, slot: u32, sums: [[f32; LANE_ROWS]; TOKENS], is_first: bool) {
        let (warp, slice) = (thread::thread_idx_x() / warp::SIZE, own_slice());
        let ours = self
            .sums
            .offset(warp * self.outputs + slot * TOKENS as u32 * GROUP_ROWS + own_row(slice / 2));
        let sums = sums.map(sum_over_slices);
        if slice.is_multiple_of(2) {
            let before: [f32; TOKENS] =
                from_fn(|t| if is_first { 0.0 } else { ours.load(t as u32 * GROUP_ROWS) });
            for t in 0..TOKENS {
                ours.store(t as u32 * GROUP_ROWS, before[t] + sums[t]);
            }
        }
    }

    /// Adds up the warps' shares, always in the same order, and writes the outputs.
    fn store_totals(self, y: Output, first_token: u32) {
        let mut output = thread::thread_idx_x();
        while output < self.outputs {
            let share = |warp: u32| {
                if warp < self.warps { self.sums.load(warp * self.outputs + output) } else { 0.0 }
            };
            let (line, row) = (output / GROUP_ROWS, output % GROUP_ROWS);
            let (slot, token) = (line / TOKENS as u32, line % TOKENS as u32);
            let total = (0..MAX_WARPS).map(share).sum();
            y.store(first_token + token, Walk::first_row(slot) + row, total);
            output += thread::block_dim_x();
        }
    }
}

/// Adds four values over the eight slices, leaving the sum of value `i` with slices `2i` and `2i + 1`.
///
/// A lane hands over the half of its values that it won't end up with, so it takes 4 shuffles, not 12.
fn sum_over_slices([a, b, c, d]: [f32; LANE_ROWS]) -> f32 {
    let trade = |low: f32, high: f32, distance: u32| {
        let (kept, given) = if own_slice() & distance == 0 { (low, high) } else { (high, low) };
        kept + warp::shuffle_xor(given, distance * ROW_LANES)
    };
    let sum = trade(trade(a, c, 4), trade(b, d, 4), 2);
    sum + warp::shuffle_xor(sum, ROW_LANES)
}
