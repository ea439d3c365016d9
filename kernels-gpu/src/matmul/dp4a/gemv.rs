//! The [GEMV](crate::matmul::gemv) on integer dot products.
//!
//! A warp quantizes its activations, and each lane keeps those of its own pair, for every token:
//!
//! ```text
//!          pair 0    pair 1   ..  pair 7
//! row 0    lane 0    lane 4       lane 28
//! row 1    lane 1    lane 5       lane 29
//!   ..
//! row 4    lane 0    lane 4       lane 28
//! ```
//!
//! While memory is the limit, it has time for two bytes of each activation. That is [`gemv_dp2a`], and
//! [`gemv_dp4a`] is the same with one.

use core::array::from_fn;

use simt::{Global, Shared, kernel, thread, warp};

use super::dot::{ActivationBlock, Scales, add_dot, sum_of};
use crate::formats::layout::{GROUP_ROWS, Layout, Raw, Tiled, Weights};
use crate::formats::{Format, PAIR, SUPER_BLOCK_PAIRS, pair_has_one_scale, pairs_in_block, unpack};
use crate::matmul::epilogue::{Epilogue, trade};
use crate::matmul::fusion::Fusion;
use crate::matmul::gemv::{Fetched, LANE_ROWS, Multiplier, ROW_LANES, add_to, gemv};
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::quantize::{self, Quantized, quantize};
use crate::matmul::prologue::tokens::Tokens;
use crate::matmul::register_budget::max_threads;
use crate::matmul::slot::{Product, Slots};

/// `x` must be floats. Launch it as [`gemv`] says. It may overlap the kernel before.
#[kernel(
    max_threads = max_threads::<F, L>(registers::<F>(TOKENS, 2)),
    F in crate::weight_formats!,
    L in [Raw, Tiled],
    TOKENS in [1, 2],
)]
pub fn gemv_dp2a<F: Format, L: Layout, const TOKENS: usize>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    fusion: Fusion,
) {
    gemv::<F, L, Integers<TOKENS, 2>>(x, w, y, fusion, |sum, _| sum);
}

/// [`gemv_dp2a`] for each of some `slots`, where `w` and any second matrix are the first expert's. There is no norm.
#[kernel(max_threads = EXPERT_WARPS * warp::SIZE, min_blocks = 2, F in crate::weight_formats!, L in [Raw, Tiled])]
pub fn gemv_experts<F: Format, L: Layout>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    up: Global<u8>,
    slots: Slots,
) {
    let Some(Product { x: matrix, w, y, weight_offset }) = slots.own_product(x.matrix, w, y) else {
        return;
    };
    let up = if up.address() == 0 { up } else { up.offset(weight_offset) };
    gemv::<F, L, Integers<1, 2>>(
        Activations { matrix, ..x },
        w,
        y,
        Fusion { up, ..Fusion::default() },
        |sum, _| sum,
    );
}

/// The most warps in a block of [`gemv_experts`]. Experts are small, and many blocks share the card.
pub const EXPERT_WARPS: u32 = 8;

/// As [`gemv_dp2a`], but `x` may also be Q8_1, and it fuses nothing.
#[kernel(
    max_threads = max_threads::<F, L>(registers::<F>(TOKENS, 1)),
    F in crate::course_formats!,
    L in [Raw, Tiled],
    TOKENS in [1, 4],
)]
pub fn gemv_dp4a<F: Format, L: Layout, const TOKENS: usize>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    _fusion: Fusion,
) {
    gemv::<F, L, Integers<TOKENS, 1>>(x, w, y, Fusion::default(), |sum, _| sum);
}

/// What a lane's pair meets of each token, with `BYTES` for each activation.
struct Integers<const TOKENS: usize, const BYTES: usize>([[ActivationBlock<BYTES>; 2]; TOKENS]);

impl<F: Format, const TOKENS: usize, const BYTES: usize> Multiplier<F> for Integers<TOKENS, BYTES> {
    const TOKENS: u32 = TOKENS as u32;
    type Sums = [[f32; LANE_ROWS]; TOKENS];

    fn own_pair() -> u32 {
        own_pair()
    }

    fn own_first_row() -> u32 {
        thread::thread_idx_x() % ROW_LANES
    }

    // ANCHOR: multiply
    /// The warp quantizes a super-block of each token, and each lane collects what its pair meets.
    #[inline(always)]
    fn load(x: &mut Tokens, super_block: u32, _: Shared<u8>) -> Self {
        let quantized: [Quantized<BYTES>; TOKENS] =
            if BYTES == 2 { x.load(super_block).map(quantize) } else { load_bytes(x, super_block) };
        Self(quantized.map(|quantized| {
            F::sub_blocks(own_pair()).map(|sub_block| {
                // Two neighbouring lanes have a sub-block, eight values each.
                let first_lane = 2 * sub_block;
                let codes = from_fn(|i| {
                    quantized.codes[i % 2]
                        .map(|word| warp::shuffle(word, first_lane + i as u32 / 2))
                });
                let scale = warp::shuffle(quantized.scale, first_lane);
                ActivationBlock { codes, scale, sum: sum_of(&codes) as f32 }
            })
        }))
    }

    fn multiply(&self, weights: Fetched<F>) -> Self::Sums {
        let scales = if pair_has_one_scale::<F>() { Scales::Shared } else { Scales::Separate };
        let mut sums = [[0.0; LANE_ROWS]; TOKENS];
        for row in 0..LANE_ROWS {
            let weights = unpack::<F>(weights[row], own_pair());
            for token in 0..TOKENS {
                sums[token][row] = add_dot::<F, BYTES>(0.0, weights, self.0[token], scales);
            }
        }
        sums
    }
    // ANCHOR_END: multiply

    fn accumulate(sums: Self::Sums, partials: Shared<f32>, is_first_pass: bool) {
        let sums = sums.map(sum_over_pairs);
        if own_pair().is_multiple_of(2) {
            let row = own_pair() / 2 * ROW_LANES + <Self as Multiplier<F>>::own_first_row();
            add_to(partials.offset(row), GROUP_ROWS, sums, is_first_pass);
        }
    }
}

/// With one byte, the tokens may be quantized already.
fn load_bytes<const BYTES: usize, const TOKENS: usize>(
    x: &Tokens,
    super_block: u32,
) -> [Quantized<BYTES>; TOKENS] {
    let loaded = quantize::load(
        x.all,
        from_fn(|token| x.first + token as u32),
        Tokens::own_column(super_block),
    );
    loaded.map(|Quantized { codes, scale }| Quantized {
        codes: codes.map(|[word]| [word; BYTES]),
        scale,
    })
}

#[inline]
fn own_pair() -> u32 {
    thread::thread_idx_x() / ROW_LANES % SUPER_BLOCK_PAIRS
}

/// Adds four values over the eight pairs, leaving the sum of value `i` with pairs `2i` and `2i + 1`. That
/// takes 4 shuffles, not 12.
#[inline]
fn sum_over_pairs([a, b, c, d]: [f32; LANE_ROWS]) -> f32 {
    let across =
        |pairs: u32, low, high| trade(low, high, own_pair() & pairs == 0, pairs * ROW_LANES);
    let sum = across(2, across(4, a, c), across(4, b, d));
    sum + warp::shuffle_xor(sum, ROW_LANES)
}

/// Those in which a lane keeps its activations.
const fn registers<F: Format>(tokens: usize, code_bytes: usize) -> usize {
    let scales = if pairs_in_block::<F>() == 1 { 1 } else { 2 };
    let sums = if F::HAS_MIN { scales } else { 0 };
    let registers_for_a_token = PAIR as usize * code_bytes / 4 + scales + sums;
    tokens * registers_for_a_token
}
