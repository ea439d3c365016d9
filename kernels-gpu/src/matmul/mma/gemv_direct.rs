//! The [GEMV](crate::matmul::gemv) on tensor cores, for four tokens.
//!
//! With two bytes for each activation, four tokens are more than integer dot products can do while memory
//! delivers. An `mma` does them for nothing, and the idea is to *leave the weights in the lanes that loaded
//! them*. The four lanes of a quad are a row of A, so they take four pairs of one row. Only four rows are
//! loaded at a time, and four tokens fill half of B: so the other halves of both take the other four pairs.
//!
//! ```text
//!                         B: tokens 0..4, pairs 0..4    B: tokens 0..4, pairs 4..8
//! A: rows 0..4, pairs 0..4   (lanes 0..16)     sums                   dropped
//! A: rows 0..4, pairs 4..8   (lanes 16..32)    dropped                sums
//! ```
//!
//! So lane `16h + 4r + t` has pair `4h + t`, of row `r` and of token `r`. A's lower eight rows are the same
//! for the lane's next row.
//!
//! Nobody has checked that raw weights fit in f16s. One that doesn't makes its sum infinite or NaN, and such a
//! sum is worked out again in f32s.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Accumulator, Element, Fragment, FragmentB};
use simt::{Half2, Shared, kernel, thread, warp};

use crate::formats::fragments::{from_rows, to_halves};
use crate::formats::layout::{GROUP_ROWS, Layout, Raw, Tiled, Weights};
use crate::formats::{Format, PAIR, SUB_BLOCK, SUPER_BLOCK, SubBlock, pairs_in_block, vanishes};
use crate::matmul::epilogue::{Epilogue, trade};
use crate::matmul::float::exact::add_pair;
use crate::matmul::fusion::Fusion;
use crate::matmul::gemv::{Fetched, Multiplier, Output, ROW_LANES, add_to, gemv};
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::scaling::{Scaling, largest};
use crate::matmul::prologue::tokens::{LANE_VALUES, Tokens};
use crate::matmul::register_budget;

/// The tokens of a thread block.
pub const TOKENS: u32 = 4;
/// The activations of a token that a lane narrows: 16 bytes.
const VECTOR: u32 = LANE_VALUES as u32;
/// A spare vector puts neighbouring tokens on different banks.
const TOKEN_PITCH: u32 = SUPER_BLOCK + VECTOR;
/// The dynamic shared memory that each warp needs.
pub const SHARED_BYTES_PER_WARP: u32 = TOKENS * TOKEN_PITCH * size_of::<f16>() as u32;

/// `x` must be floats. Launch it as [`gemv`] says. It may overlap the kernel before.
#[kernel(
    max_threads = register_budget::max_threads::<F, L>(size_of::<Halves>() / 4),
    F in crate::common_formats!,
    L in [Raw, Tiled],
)]
pub fn gemv_direct<F: Format, L: Layout>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    fusion: Fusion,
) {
    const { assert!(TOKENS == ROW_LANES, "the lanes that share a pair must have a token each") };
    gemv::<F, L, Halves>(x, w, y, fusion, |sum, Output { w, norm, prescale, token, row }| {
        if sum.is_finite() || token >= x.tokens() || row >= w.rows {
            return sum;
        }
        let load = |first: u32| {
            let [values] = x.load_floats(token, |_| first as usize);
            norm.apply_gains(prescale, first, values)
        };
        (0..w.columns / PAIR).fold(0.0, |sum, pair| add_pair(sum, w, row, pair, load))
    });
}

/// What a lane's pair meets of its token, as B operands: one for each word of weights.
struct Halves {
    words: [[FragmentB<f16>; 4]; 2],
    /// What undoes the scaling of the two tokens that this lane has sums for.
    factors: [f32; 2],
}

/// The `h`, the `r` and the `t` of lane `16h + 4r + t`.
#[inline]
fn lane_parts() -> (u32, u32, u32) {
    let thread = thread::thread_idx_x();
    (thread / 16 % 2, thread / 4 % 4, thread % 4)
}

#[inline]
fn own_pair() -> u32 {
    let (half, _, in_quad) = lane_parts();
    4 * half + in_quad
}

impl<F: Format> Multiplier<F> for Halves {
    const TOKENS: u32 = TOKENS;
    const SHARED_BYTES: u32 = SHARED_BYTES_PER_WARP;
    /// In the lanes that have any: two tokens of two rows.
    type Sums = Accumulator;

    fn own_pair() -> u32 {
        own_pair()
    }

    fn own_first_row() -> u32 {
        lane_parts().1
    }

    #[inline(always)]
    fn load(x: &mut Tokens, super_block: u32, memory: Shared<u8>) -> Self {
        let (tokens, (_, own_token, in_quad)) = (memory.cast::<f16>(), lane_parts());
        let [a, b, c, d] = narrow(x.load(super_block), tokens).map(|factor| factor * F::UNIT);
        let words = F::sub_blocks(own_pair()).map(|sub_block| {
            let ours = tokens.offset(own_token * TOKEN_PITCH + sub_block * SUB_BLOCK);
            let words: [u32; 8] = ours.cast().load_vector(0_u32);
            from_fn(|i| Fragment::new([words[2 * i], words[2 * i + 1]]))
        });
        Self { words, factors: if in_quad.is_multiple_of(2) { [a, b] } else { [c, d] } }
    }

    // LLVM would leave the largest instances as calls, whose arguments go through local memory.
    #[inline(always)]
    fn multiply(&self, [a, b, c, d]: Fetched<F>) -> Self::Sums {
        /// From a lane with sums of the first four pairs to the one with the same sums of the others.
        const OTHER_PAIRS: u32 = 16 + 2;
        let (first, second) = (self.multiply_rows::<F>(a, b), self.multiply_rows::<F>(c, d));
        let takes_first = lane_parts().0 == 0;
        from_fn(|i| trade(first[i], second[i], takes_first, OTHER_PAIRS) * self.factors[i % 2])
    }

    fn accumulate([a, b, c, d]: Self::Sums, partials: Shared<f32>, is_first_pass: bool) {
        let (half, first_row, in_quad) = lane_parts();
        let has_sums = in_quad / 2 == half;
        if has_sums {
            let (token, row) = (2 * (in_quad % 2), first_row + 2 * half * ROW_LANES);
            let upper = partials.offset(token * GROUP_ROWS + row);
            add_to(upper, GROUP_ROWS, [a, b], is_first_pass);
            add_to(upper.offset(ROW_LANES), GROUP_ROWS, [c, d], is_first_pass);
        }
    }
}

impl Halves {
    /// For two of the lane's rows, which are A's `upper` and `lower` one.
    fn multiply_rows<F: Format>(&self, upper: F::Packed<4>, lower: F::Packed<4>) -> Accumulator {
        let (upper, lower) = (decode_scales::<F>(upper), decode_scales::<F>(lower));
        let mut sums = [0.0; 4];
        for which in 0..2 {
            for word in 0..4 {
                let halves = |row: [_; 2]| to_halves::<F, 4>(row[which], which, word);
                warp::mma(
                    from_rows([halves(upper), halves(lower)]),
                    self.words[which][word],
                    &mut sums,
                );
            }
        }
        sums
    }
}

/// Unpacks a pair with scales that are f16s. One that is too small for that becomes NaN, so as to be noticed.
fn decode_scales<F: Format>(packed: F::Packed<4>) -> [SubBlock<4, Half2>; 2] {
    F::unpack(packed, own_pair() % pairs_in_block::<F>()).map(|sub_block| {
        let scale = if vanishes::<F>(sub_block) { Half2::splat(f32::NAN) } else { sub_block.scale };
        SubBlock { scale, ..sub_block }
    })
}

/// The warp narrows a super-block of each token to `narrowed`, and returns the factors that undo their scaling.
/// Of each four values, the even ones come first, as the weights are decoded.
#[inline]
fn narrow(
    values: [[f32; LANE_VALUES]; TOKENS as usize],
    narrowed: Shared<f16>,
) -> [f32; TOKENS as usize] {
    // Other lanes may still be reading the super-block before.
    warp::sync_warp();
    let factors = from_fn(|token| {
        let scaling = Scaling::for_largest(warp::greatest(largest(&values[token])));
        let pack = |i: usize| {
            f16::pack(scaling.apply(values[token][i]), scaling.apply(values[token][i + 2]))
        };
        let ours = narrowed.offset(token as u32 * TOKEN_PITCH + Tokens::own_column(0));
        ours.cast().store_vector(0_u32, [0, 1, 4, 5].map(pack));
        scaling.factor()
    });
    warp::sync_warp();
    factors
}
