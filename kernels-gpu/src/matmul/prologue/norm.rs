//! RMSNorm on the way into a matmul.
//!
//! Every thread block reads whole tokens anyway, so each works their norms out for itself. That takes a fraction of a
//! microsecond, during which its first weights are arriving.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::{Global, Parameter, Shared, approx, fma, shared_array, thread, warp};

use super::Activations;
use super::quantize::LANE_VALUES;
use crate::matmul::schedule::gemv::MAX_WARPS;

/// The most tokens that a block [measures](RmsNorm::measure).
const MOST_TOKENS: usize = 4;

/// `x / √(mean(x²) + epsilon) · gain`.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct RmsNorm {
    /// One for each column, aligned to 16 bytes. Without them there is no norm.
    pub gain: Global<f32>,
    /// What is added under the root.
    pub epsilon: f32,
}

/// The sum of the squares of some activations, which were first multiplied by a power of two.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Squares {
    /// That factor, which is nearly always 1.
    pub prescale: f32,
    /// The sum.
    pub sum: f32,
}

impl Squares {
    /// What brings a number from this one's scale to that of `other`.
    #[inline]
    pub fn rescale_to(self, other: Self) -> f32 {
        other.prescale * approx::reciprocal(self.prescale)
    }

    /// Those of both.
    #[inline]
    pub fn merge(self, other: Self) -> Self {
        let common = Self { prescale: self.prescale.min(other.prescale), sum: 0.0 };
        let rescaled = |part: Self| part.sum * part.rescale_to(common) * part.rescale_to(common);
        Self { sum: rescaled(self) + rescaled(other), ..common }
    }
}

/// What normalizes each of a block's tokens.
#[derive(Clone, Copy)]
pub struct Normalizers {
    norm: RmsNorm,
    /// These are kept apart, since their product may be outside the range of an f32.
    prescales: [f32; MOST_TOKENS],
    factors: [f32; MOST_TOKENS],
}

impl RmsNorm {
    /// Whether there is a norm.
    #[inline]
    pub fn is_present(self) -> bool {
        self.gain.address() != 0
    }

    /// The block asks for the gains, which a model's weights have pushed out of the cache since its last token.
    #[inline]
    pub fn prefetch(self, columns: u32) {
        const SECTOR_VALUES: u32 = 8;
        let mut column = thread::thread_idx_x() * SECTOR_VALUES;
        while self.is_present() && column < columns {
            self.gain.prefetch(column);
            column += thread::block_dim_x() * SECTOR_VALUES;
        }
    }

    /// What goes under the root, for a token of `columns` that has these `squares`.
    #[inline]
    pub fn variance(self, Squares { prescale, sum }: Squares, columns: u32) -> f32 {
        fma(self.epsilon * prescale, prescale, sum * approx::reciprocal(columns as f32))
    }

    /// The block measures some `tokens`, whose count must be a constant.
    #[inline(always)]
    pub fn measure(self, x: Activations, first_token: u32, tokens: usize) -> Normalizers {
        const OF_WARPS: usize = MOST_TOKENS * MAX_WARPS as usize;
        let of_warps = shared_array::<f32, OF_WARPS>();
        let Normalizers { mut prescales, mut factors, .. } = Normalizers::none();
        let (mut is_done, mut is_second_try) = (!self.is_present(), false);
        while !is_done {
            let squares = sum_squares(x, first_token, tokens, prescales, of_warps);
            is_done = true;
            for token in 0..tokens {
                let variance = self.variance(Squares { prescale: prescales[token], sum: squares[token] }, x.columns());
                factors[token] = approx::rsqrt(variance);
                if !is_second_try && prescale_for(variance) != 1.0 {
                    (prescales[token], is_done) = (prescale_for(variance), false);
                }
            }
            if !is_done {
                is_second_try = true;
                thread::sync_threads();
            }
        }
        Normalizers { norm: self, prescales, factors }
    }
}

/// Squares leave the range of an f32 from about 10¹⁹ up, and from 10⁻¹⁹ down. A token that comes near that is multiplied by this power
/// of two, and measured again.
#[inline]
pub fn prescale_for(variance: f32) -> f32 {
    const LARGE: f32 = (1_u128 << 85) as f32;
    match variance {
        ..1e-30 => LARGE,
        1e28.. => 1.0 / LARGE,
        _ => 1.0,
    }
}

#[inline(always)]
fn sum_squares(
    x: Activations,
    first_token: u32,
    tokens: usize,
    prescales: [f32; MOST_TOKENS],
    of_warps: Shared<f32>,
) -> [f32; MOST_TOKENS] {
    let (mut squares, mut column) = ([0.0; MOST_TOKENS], thread::thread_idx_x() * LANE_VALUES);
    while column < x.columns() {
        // Tokens past the block's last are never used, and so never loaded.
        let values: [[f32; LANE_VALUES as usize]; MOST_TOKENS] = x.load_tokens(first_token, column);
        for token in 0..tokens {
            for i in 0..LANE_VALUES as usize {
                let value = values[token][i] * prescales[token];
                squares[token] = fma(value, value, squares[token]);
            }
        }
        column += thread::block_dim_x() * LANE_VALUES;
    }
    let of_token = |token: usize| of_warps.offset(token as u32 * MAX_WARPS);
    for token in 0..tokens {
        let of_own_warp = warp::sum(squares[token]);
        if warp::lane_id() == 0 {
            of_token(token).store(warp::warp_id(), of_own_warp);
        }
    }
    thread::sync_threads();
    let (warps, one_warp) = (thread::block_dim_x() / warp::SIZE, warp::lane_id() % MAX_WARPS);
    for token in 0..tokens {
        let of_one_warp = if one_warp < warps { of_token(token).load(one_warp) } else { 0.0 };
        squares[token] = warp::reduce::<MAX_WARPS, _>(of_one_warp, |a, b| a + b);
    }
    squares
}

impl Normalizers {
    /// For tokens that are multiplied as they are.
    #[inline]
    pub fn none() -> Self {
        Self { norm: RmsNorm::default(), prescales: [1.0; _], factors: [1.0; _] }
    }

    /// The `values` from `column` on of the block's token number `token`, after any norm.
    pub fn apply<const N: usize>(self, token: usize, column: u32, values: [f32; N]) -> [f32; N] {
        if !self.norm.is_present() {
            return values;
        }
        let gains: [f32; N] = self.norm.gain.load_vector(column);
        from_fn(|i| values[i] * self.prescales[token] * self.factors[token] * gains[i])
    }

    /// The same for a token whose number is no constant, and so can't be an index of registers.
    pub fn apply_to_any<const N: usize>(mut self, token: u32, column: u32, values: [f32; N]) -> [f32; N] {
        let pick = |all: [f32; MOST_TOKENS]| {
            (0..MOST_TOKENS).map(|other| if other as u32 == token { all[other] } else { 0.0 }).sum()
        };
        (self.prescales[0], self.factors[0]) = (pick(self.prescales), pick(self.factors));
        self.apply(0, column, values)
    }
}
