//! A slice of each of a block's tokens, narrowed to 16 bits in shared memory.
//!
//! The tokens share the block's threads, and each thread has all its loads under way at once. An f16 ends at 65504,
//! so each token's slice is first [scaled](super::scaling) by a power of two.
//!
//! A [norm](super::norm) needs the whole token, which no block has. But it is only one factor: so the gains are applied
//! here, and the [`Squares`] go along with the sums, which are divided by their root at the very end.

use core::array::from_fn;
use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use simt::tensor::{Element, Fragment, FragmentB};
use simt::{Global, Shared, approx, fma, shared_array, thread, warp};

use super::Activations;
use super::norm::RmsNorm;
use super::scaling::{Scaling, largest, power_of_two_or_zero};
use crate::formats::fragments::Decoder;
use crate::formats::kind::with_float;
use crate::formats::{Float, SUB_BLOCK};
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::schedule::gemv::MAX_WARPS;

/// The most tokens of a block.
pub const MOST_TOKENS: u32 = 16;
/// The activations that a thread has registers for.
pub const THREAD_VALUES: u32 = VECTOR * VECTORS as u32;
/// The values in a load.
const VECTOR: u32 = 4;
const VECTORS: usize = 16;
/// The fewest threads that a token has.
const HALF_WARP: u32 = warp::SIZE / 2;
const MOST_HALF_WARPS: usize = 2 * MAX_WARPS as usize;

/// The bytes from one token to the next. The 16 to spare put neighbours on different banks.
pub const fn pitch(columns: u32) -> u32 {
    2 * columns + 16
}

/// The sum of some activations' squares, after they were divided by `2^exponent`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Squares {
    /// The sums of their products with weights are in this unit too. Without a norm it is 0.
    pub exponent: i32,
    /// The sum.
    pub sum: f32,
}

impl Squares {
    /// What brings a sum in this one's unit to that of `larger`.
    #[inline]
    pub fn rescale_to(self, larger: Self) -> f32 {
        power_of_two_or_zero(self.exponent - larger.exponent)
    }

    /// Those of both.
    #[inline]
    pub fn merge(self, other: Self) -> Self {
        let unit = Self { exponent: self.exponent.max(other.exponent), sum: 0.0 };
        let rescaled = |part: Self| part.sum * part.rescale_to(unit) * part.rescale_to(unit);
        Self { sum: rescaled(self) + rescaled(other), ..unit }
    }

    /// If these are of a whole token of `columns`, what finishes its sums.
    #[inline]
    pub fn normalizer(self, norm: RmsNorm, columns: u32) -> f32 {
        let unit = power_of_two_or_zero(-self.exponent);
        let variance = fma(norm.epsilon * unit, unit, self.sum / columns as f32);
        if norm.is_present() { approx::rsqrt(variance) } else { 1.0 }
    }
}

/// The block's activations.
#[derive(Clone, Copy)]
pub struct Staged {
    values: Shared<u8>,
    pitch: u32,
    /// A power of two.
    tokens: u32,
    /// For each token: what its narrowed values were divided by, and the exponent of its [`Squares`].
    exponents: Shared<[i32; 2]>,
    /// The sum of each half warp's squares.
    squares: Shared<f32>,
}

impl Staged {
    /// For `tokens` of at most `columns`, in memory from `values` on. The whole block must call it.
    #[inline]
    pub fn new(values: Shared<u8>, tokens: u32, columns: u32, norm: RmsNorm) -> Self {
        let exponents = shared_array::<[i32; 2], { MOST_TOKENS as usize }>();
        // Epsilon counts as one more square, and so it can't overflow in their unit.
        let of_epsilon = ((norm.epsilon.to_bits() >> 23) as i32 - 127) / 2;
        let least = if norm.epsilon > 0.0 { of_epsilon } else { -126 };
        if thread::thread_idx_x() < tokens {
            let least = if norm.is_present() { least } else { 0 };
            exponents.store(thread::thread_idx_x(), [-2 * 126, least]);
        }
        thread::sync_threads();
        let squares = shared_array::<f32, MOST_HALF_WARPS>();
        Self { values, pitch: pitch(columns), tokens, exponents, squares }
    }

    /// The block brings in the `slice` of its tokens, and calls `meanwhile` once the loads are under way.
    #[inline(always)]
    pub fn fill<D: Decoder>(
        self,
        x: Activations,
        norm: RmsNorm,
        first_token: u32,
        slice: Range<u32>,
        meanwhile: impl FnOnce(),
    ) {
        let own = OwnVectors::new(self.threads_per_token(), slice.end - slice.start);
        let mut values = own.load(x, first_token, slice.start);
        meanwhile();

        // A thread first scales by its own values, so that neither squares nor gains can overflow.
        let mut squares = Squares { exponent: 0, sum: 0.0 };
        if norm.is_present() {
            squares = own.apply_gains(&mut values, norm.gain.offset(slice.start));
        }
        let own_exponent = squares.exponent + own.scaling(&values).exponent;
        let [exponent, squares_exponent] = self.greatest(own.token, [own_exponent, squares.exponent]);

        let factor = power_of_two_or_zero(squares.exponent - exponent);
        let row = self.values.offset(own.token * self.pitch).cast();
        own.for_each(|i, column| {
            if column < own.columns {
                store_vector::<D>(row, column, values[i].map(|value| value * factor));
            }
        });
        let in_common = squares.merge(Squares { exponent: squares_exponent, sum: 0.0 });
        let of_half_warp = warp::reduce::<HALF_WARP, _>(in_common.sum, |a, b| a + b);
        if thread::thread_idx_x().is_multiple_of(HALF_WARP) {
            self.squares.store(thread::thread_idx_x() / HALF_WARP, of_half_warp);
        }
        thread::sync_threads();
    }

    /// The greatest of each exponent among the threads of `token`.
    #[inline]
    fn greatest(self, token: u32, own: [i32; 2]) -> [i32; 2] {
        let of_half_warp = own.map(|own| warp::reduce::<HALF_WARP, _>(own, i32::max));
        if thread::thread_idx_x().is_multiple_of(HALF_WARP) {
            for which in 0..2 {
                self.exponents.offset(token).cast().atomic_max(which, of_half_warp[which]);
            }
        }
        thread::sync_threads();
        self.exponents.load(token)
    }

    #[inline]
    fn threads_per_token(self) -> u32 {
        thread::block_dim_x() >> self.tokens.trailing_zeros()
    }

    /// Past the last token any will do, since its results are dropped.
    #[inline]
    fn any(self, token: u32) -> u32 {
        token & (self.tokens - 1)
    }

    /// The B operands of a `fragment` of tokens that meet pair `pair` of the weights from `column` on.
    pub fn load_pair<D: Decoder>(
        self,
        fragment: u32,
        column: u32,
        pair: u32,
    ) -> [FragmentB<D::Operand>; 2] {
        // Each lane names a row of one of four matrices: the two halves of each sub-block.
        let (matrix, token) = (warp::lane_id() / 8, fragment * FRAGMENT_TOKENS + warp::lane_id() % 8);
        let [first, second] = D::order(pair);
        let own_column = matrix / 2 * (second - first) * SUB_BLOCK + matrix % 2 * 8;
        let row = self.values.offset(self.any(token) * self.pitch).cast::<D::Operand>();
        let [a, b, c, d] =
            warp::load_matrices(row.offset(own_column + column).offset(first * SUB_BLOCK));
        [Fragment::new([a, b]), Fragment::new([c, d])]
    }

    /// What brings the sums of `token` into the unit of its [`squares`](Self::squares).
    #[inline]
    pub fn factor(self, token: u32) -> f32 {
        let [exponent, squares_exponent] = self.exponents.load(self.any(token));
        power_of_two_or_zero(exponent - squares_exponent)
    }

    /// Those of the slice of `token`.
    #[inline]
    pub fn squares(self, token: u32) -> Squares {
        let (token, half_warps) = (self.any(token), self.threads_per_token() / HALF_WARP);
        let sum = (0..half_warps).map(|i| self.squares.load(token * half_warps + i)).sum();
        Squares { exponent: self.exponents.load(token)[1], sum }
    }
}

type Values = [[f32; VECTOR as usize]; VECTORS];

/// The vectors of a token's slice that one thread has. Neighbouring threads have neighbouring ones.
#[derive(Clone, Copy)]
struct OwnVectors {
    token: u32,
    first_column: u32,
    stride: u32,
    /// Those of the slice.
    columns: u32,
}

impl OwnVectors {
    #[inline]
    fn new(threads_per_token: u32, columns: u32) -> Self {
        let thread = thread::thread_idx_x();
        let token = thread >> threads_per_token.trailing_zeros();
        let first_column = (thread & (threads_per_token - 1)) * VECTOR;
        Self { token, first_column, stride: threads_per_token * VECTOR, columns }
    }

    /// Calls `visit` with each one's number and column, but for those that a short slice leaves no thread.
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, u32)) {
        const BETWEEN_BRANCHES: usize = 4;
        for batch in 0..VECTORS / BETWEEN_BRANCHES {
            let first = batch * BETWEEN_BRANCHES;
            if first as u32 * self.stride < self.columns {
                for i in first..first + BETWEEN_BRANCHES {
                    visit(i, self.first_column + i as u32 * self.stride);
                }
            }
        }
    }

    /// What lies outside `x` is zero.
    #[inline(always)]
    fn load(self, x: Activations, first_token: u32, slice_start: u32) -> Values {
        let token = first_token + self.token;
        let end = if token < x.tokens() { self.columns } else { 0 };
        with_float!(x.kind, T => {
            let slice = x.token::<T>(token).offset(slice_start);
            let loaded: [[T; VECTOR as usize]; VECTORS] = from_fn(|i| {
                let column = self.first_column + i as u32 * self.stride;
                if column < end { slice.load_vector(column) } else { Zeroable::zeroed() }
            });
            loaded.map(|vector| vector.map(T::widen))
        })
    }

    #[inline(always)]
    fn scaling(self, values: &Values) -> Scaling {
        let mut bits = 0;
        self.for_each(|i, _| bits = bits.max(largest(&values[i])));
        Scaling::for_largest(bits)
    }

    /// Leaves the values in the unit of the squares that it returns.
    #[inline(always)]
    fn apply_gains(self, values: &mut Values, gains: Global<f32>) -> Squares {
        let (scaling, mut sums) = (self.scaling(values), [0.0; VECTOR as usize]);
        self.for_each(|i, column| {
            let gains: [f32; VECTOR as usize] = gains.load_vector(column.min(self.columns - VECTOR));
            let scaled = values[i].map(|value| scaling.apply(value));
            sums = from_fn(|j| fma(scaled[j], scaled[j], sums[j]));
            values[i] = from_fn(|j| scaled[j] * gains[j]);
        });
        Squares { exponent: scaling.exponent, sum: sums.iter().sum() }
    }
}

/// Narrows the four values from `column` on into a token's `row`, in the order in which `D` is decoded.
fn store_vector<D: Decoder>(row: Shared<u32>, column: u32, [a, b, c, d]: [f32; 4]) {
    let pack = D::Operand::pack;
    if D::EVENS_FIRST {
        let evens = row.offset(column / SUB_BLOCK * 8 + column % SUB_BLOCK / 4);
        evens.store(0_u32, pack(a, c));
        evens.store(4_u32, pack(b, d));
    } else {
        row.store_vector(column / 2, [pack(a, b), pack(c, d)]);
    }
}
