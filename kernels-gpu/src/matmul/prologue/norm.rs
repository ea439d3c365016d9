//! RMSNorm on the way into a matmul.
//!
//! It needs no pass of its own, since `w · (x / rms · gain) = (w · (x · gain)) / rms`. The gains are applied and the squares added
//! up as the tokens are loaded, and the one factor of each token comes at the very end.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::{Global, Parameter, Shared, approx, fma, shared_array, thread, warp};

use crate::matmul::schedule::gemv::MAX_WARPS;

/// `x / √(mean(x²) + epsilon) · gain`.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct RmsNorm {
    /// One for each column, aligned to 16 bytes. Without them there is no norm.
    pub gain: Global<f32>,
    /// What is added under the root.
    pub epsilon: f32,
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

    /// The `values` from `column` on, times their gains and their token's `prescale`, if there is a norm.
    #[inline]
    pub fn apply_gains<const N: usize>(
        self,
        prescale: f32,
        column: u32,
        values: [f32; N],
    ) -> [f32; N] {
        if !self.is_present() {
            return values;
        }
        let gains: [f32; N] = self.gain.load_vector(column);
        from_fn(|i| values[i] * prescale * gains[i])
    }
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

/// The most tokens of a [`BlockNorms`], and the lanes that speak for each.
const MOST_TOKENS: usize = 4;
const TOKEN_LANES: u32 = warp::SIZE / MOST_TOKENS as u32;

/// The norms of a block that goes through all of a few tokens.
#[derive(Clone, Copy)]
pub struct BlockNorms {
    norm: RmsNorm,
    /// What this lane has seen of each token.
    squares: [f32; MOST_TOKENS],
    /// These two are of the token that this lane speaks for.
    prescale: f32,
    factor: f32,
    /// The sum of each warp's squares: `[token][warp]`.
    of_warps: Shared<f32>,
}

impl BlockNorms {
    /// Before the first column.
    #[inline]
    pub fn new(norm: RmsNorm) -> Self {
        let of_warps = shared_array::<f32, { MOST_TOKENS * MAX_WARPS as usize }>();
        Self { norm, squares: [0.0; _], prescale: 1.0, factor: 1.0, of_warps }
    }

    /// The one that they are of.
    #[inline]
    pub fn norm(&self) -> RmsNorm {
        self.norm
    }

    /// Counts some `values` of a `token` that has this [`prescale`](Self::prescale), and makes them ready to be multiplied.
    #[inline(always)]
    pub fn take<const N: usize>(
        &mut self,
        token: usize,
        prescale: f32,
        values: [f32; N],
        gains: [f32; N],
    ) -> [f32; N] {
        let values = values.map(|value| value * prescale);
        self.squares[token] =
            values.iter().fold(self.squares[token], |sum, &value| fma(value, value, sum));
        from_fn(|i| values[i] * gains[i])
    }

    /// A barrier, across which the block works out the factors of its `tokens` of `columns`. If one of them turns out to need
    /// a [prescale](prescale_for), it returns false, and all the columns have to be gone through once more.
    #[inline(always)]
    pub fn finish(&mut self, tokens: u32, columns: u32) -> bool {
        // Only this end needs them. Through a shuffle, the compiler can't see that they could be worked out early, and kept in registers.
        let [nothing, columns, warps] =
            [0, columns, thread::block_dim_x() / warp::SIZE].map(|number| warp::shuffle(number, 0));
        let of_warps = self.of_warps.offset(nothing);
        for token in 0..tokens {
            if self.norm.is_present() {
                let sum = warp::sum(self.squares[token as usize]);
                if warp::lane_id() == 0 {
                    of_warps.store(token * MAX_WARPS + warp::warp_id(), sum);
                }
            }
        }
        thread::sync_threads();
        if !self.norm.is_present() {
            return true;
        }
        let token = (warp::lane_id() / TOKEN_LANES).min(tokens - 1);
        let of_warp =
            |warp: u32| if warp < warps { of_warps.load(token * MAX_WARPS + warp) } else { 0.0 };
        let of_two_warps = of_warp(warp::lane_id() % TOKEN_LANES)
            + of_warp(warp::lane_id() % TOKEN_LANES + TOKEN_LANES);
        let sum = warp::reduce::<TOKEN_LANES, _>(of_two_warps, |a, b| a + b);
        let variance = self.norm.variance(Squares { prescale: self.prescale, sum }, columns);
        self.factor = approx::rsqrt(variance);
        let is_second_try = warp::any(self.prescale != 1.0);
        if is_second_try || warp::all(prescale_for(variance) == 1.0) {
            return true;
        }
        *self = Self { prescale: prescale_for(variance), squares: [0.0; _], ..*self };
        thread::sync_threads();
        false
    }

    /// That of a `token`, which each lane of the warp names for itself.
    #[inline]
    pub fn prescale(&self, token: u32) -> f32 {
        if self.norm.is_present() { warp::shuffle(self.prescale, token * TOKEN_LANES) } else { 1.0 }
    }

    /// In the same way, what its finished sums are multiplied by.
    #[inline]
    pub fn factor(&self, token: u32) -> f32 {
        if self.norm.is_present() { warp::shuffle(self.factor, token * TOKEN_LANES) } else { 1.0 }
    }
}
