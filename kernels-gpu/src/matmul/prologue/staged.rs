//! A slice of each of a block's tokens, narrowed to 16 bits in shared memory.
//!
//! A warp takes a *piece* of 2048 columns of one token, with all its loads under way at once. An f16 ends at 65504, so
//! each piece has a [scaling](super::scaling).
//!
//! A [norm](super::norm) needs the whole token, which no block has. But it is only one factor: so the gains are applied
//! here, and the [`Squares`] go along with the sums, which are divided by their root at the very end.

use core::array::from_fn;
use core::ops::Range;

use bytemuck::Zeroable;
use simt::tensor::{Element, Fragment, FragmentB, Position};
use simt::{Global, Shared, fma, shared_array, thread, warp};

use super::Activations;
use super::norm::{RmsNorm, Squares, prescale_for};
use super::scaling::{Scaling, largest};
use crate::formats::fragments::Decoder;
use crate::formats::kind::with_float;
use crate::formats::{Float, SUB_BLOCK};
use crate::matmul::FRAGMENT_TOKENS;

/// The most pieces of a block, and so the most tokens.
pub const MOST_PIECES: u32 = 16;
/// The columns of a piece.
pub const PIECE: u32 = VECTORS as u32 * STRIDE;
/// The values that a lane loads at a time.
const VECTOR: usize = 4;
/// And that a warp does.
const STRIDE: u32 = VECTOR as u32 * warp::SIZE;
const VECTORS: usize = 16;
/// The vectors that are skipped together if a piece ends before them.
const BATCH: usize = 4;

/// The bytes from one token to the next, for slices of `columns`. The 16 to spare put neighbours on different banks.
pub const fn pitch(columns: u32) -> u32 {
    2 * columns.next_multiple_of(BATCH as u32 * STRIDE) + 16
}

/// The block's activations.
#[derive(Clone, Copy)]
pub struct Staged {
    values: Shared<u8>,
    pitch: u32,
    /// A power of two.
    tokens: u32,
    /// What undoes the scaling of each piece, and that of the weights: `[piece][token]`.
    factors: Shared<f32>,
    /// Of each token. With a norm, a slice is only one piece.
    squares: Shared<Squares>,
}

/// A lane's vectors of a piece.
type Values = [[f32; VECTOR]; VECTORS];

impl Staged {
    /// For slices of `columns` of so many `tokens`, in memory from `values` on.
    #[inline]
    pub fn new(values: Shared<u8>, tokens: u32, columns: u32) -> Self {
        let factors = shared_array::<f32, { MOST_PIECES as usize }>();
        let squares = shared_array::<Squares, { MOST_PIECES as usize }>();
        Self { values, pitch: pitch(columns), tokens, factors, squares }
    }

    /// The block brings in the `slice` of its tokens. The caller has the barrier. The `weights_factor` joins each piece's own,
    /// since a sum that had only one of the two could overflow.
    #[inline(always)]
    pub fn fill<D: Decoder>(
        self,
        x: Activations,
        norm: RmsNorm,
        first_token: u32,
        slice: Range<u32>,
        weights_factor: f32,
    ) {
        let mut number = warp::broadcast_warp_id();
        loop {
            let (token, in_slice) =
                (self.any(number), (number >> self.tokens.trailing_zeros()) * PIECE);
            let first = slice.start + in_slice;
            if first >= slice.end {
                return;
            }
            let columns = (slice.end - first).min(PIECE);
            // A token past the last is zeros.
            let mut values = load(
                x,
                first_token + token,
                first,
                if first_token + token < x.tokens() { columns } else { 0 },
            );
            if norm.is_present() {
                let squares = apply_gains(&mut values, norm, first, columns);
                if warp::lane_id() == 0 {
                    self.squares.store(token, squares);
                }
            }
            let factor = narrow::<D>(
                &values,
                self.values.offset(token * self.pitch + 2 * in_slice).cast(),
                columns,
            );
            if warp::lane_id() == 0 {
                self.factors.store(number, factor * weights_factor);
            }
            number += thread::block_dim_x() / warp::SIZE;
        }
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
        let (matrix, token) =
            (warp::lane_id() / 8, fragment * FRAGMENT_TOKENS + warp::lane_id() % 8);
        let [first, second] = D::order(pair);
        let own_column = matrix / 2 * (second - first) * SUB_BLOCK + matrix % 2 * 8;
        let row = self.values.offset(self.any(token) * self.pitch).cast::<D::Operand>();
        let [a, b, c, d] =
            warp::load_matrices(row.offset(own_column + column).offset(first * SUB_BLOCK));
        [Fragment::new([a, b]), Fragment::new([c, d])]
    }

    /// The two tokens of a `fragment` that this lane has sums for.
    #[inline]
    fn own_tokens(self, fragment: u32) -> [u32; 2] {
        from_fn(|i| self.any(fragment * FRAGMENT_TOKENS + Position::first_column() + i as u32))
    }

    /// What undoes their scaling at a `column`.
    #[inline]
    pub fn factors(self, fragment: u32, column: u32) -> [f32; 2] {
        self.own_tokens(fragment)
            .map(|token| self.factors.load(column / PIECE * self.tokens + token))
    }

    /// Their squares, if there is a norm.
    #[inline]
    pub fn squares(self, fragment: u32) -> [Squares; 2] {
        self.own_tokens(fragment).map(|token| self.squares.load(token))
    }
}

/// Calls `visit` with the number of each vector, but for the batches that are past a piece's `columns`.
#[inline(always)]
fn for_each_vector(columns: u32, mut visit: impl FnMut(usize)) {
    for batch in 0..VECTORS / BATCH {
        if batch == 0 || ((batch * BATCH) as u32 * STRIDE) < columns {
            (batch * BATCH..(batch + 1) * BATCH).for_each(&mut visit);
        }
    }
}

/// This lane's vector `i` of a `piece`. What lies past its `columns` is zero.
#[inline(always)]
fn load_vector<T: Float>(piece: Global<T>, columns: u32, i: usize) -> [T; VECTOR] {
    let own_first = VECTOR as u32 * warp::lane_id();
    let exists = (i as u32 * STRIDE) < columns.saturating_sub(own_first);
    if exists { piece.offset(own_first).load_vector(i as u32 * STRIDE) } else { Zeroable::zeroed() }
}

#[inline(always)]
fn load(x: Activations, token: u32, first: u32, columns: u32) -> Values {
    with_float!(x.kind, T => {
        let loaded: [_; VECTORS] = from_fn(|i| load_vector(x.token::<T>(token).offset(first), columns, i));
        loaded.map(|vector| vector.map(T::widen))
    })
}

/// Leaves the values multiplied by the prescale of the squares that it returns.
#[inline(always)]
fn apply_gains(values: &mut Values, norm: RmsNorm, first: u32, columns: u32) -> Squares {
    let sum_squares = |values: &Values| {
        let mut sums = [0.0; VECTOR];
        for_each_vector(columns, |i| sums = from_fn(|j| fma(values[i][j], values[i][j], sums[j])));
        warp::sum(sums.iter().sum::<f32>())
    };
    let mut squares = Squares { prescale: 1.0, sum: sum_squares(values) };
    squares.prescale = prescale_for(norm.variance(squares, columns));
    if squares.prescale != 1.0 {
        *values = values.map(|vector| vector.map(|value| value * squares.prescale));
        squares.sum = sum_squares(values);
    }
    for i in 0..VECTORS {
        let gains = load_vector(norm.gain.offset(first), columns, i);
        values[i] = from_fn(|j| values[i][j] * gains[j]);
    }
    squares
}

/// Writes a piece to `target` in the order in which `D` is decoded, and returns what undoes its scaling.
#[inline(always)]
fn narrow<D: Decoder>(values: &Values, target: Shared<u32>, columns: u32) -> f32 {
    let mut own_largest = 0;
    for_each_vector(columns, |i| own_largest = own_largest.max(largest(&values[i])));
    let (scaling, pack, lane) =
        (Scaling::for_largest(warp::greatest(own_largest)), D::Operand::pack, warp::lane_id());
    for_each_vector(columns, |i| {
        let ([a, b, c, d], words_before) =
            (values[i].map(|value| scaling.apply(value)), i as u32 * STRIDE / 2);
        if D::EVENS_FIRST {
            // Four lanes have a sub-block, which is four words of even values and four of odd ones.
            let ours = target.offset(lane / 4 * 8 + lane % 4);
            ours.store(words_before, pack(a, c));
            ours.store(words_before + 4, pack(b, d));
        } else {
            target.offset(2 * lane).store_vector(words_before, [pack(a, b), pack(c, d)]);
        }
    });
    scaling.factor()
}
