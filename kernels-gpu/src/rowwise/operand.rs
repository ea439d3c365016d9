//! Arrays whose type is told at launch, and how a share of one gets to registers and back.
//!
//! Fetching and widening are separate steps, so that a kernel can have the loads of all its operands
//! under way before it waits for the first.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable, cast};
use compat::{bf16, f16};
use simt::space::{Input, Output, Space};
use simt::tensor::Element;
use simt::{Parameter, View};

use super::plan::{Coordinates, Divisor, SHARE, Share, VECTOR, Values};
use crate::format::Float;

/// The type of an operand's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u32);

#[expect(missing_docs, reason = "each is named after its type")]
impl Kind {
    /// There is no such operand.
    pub const ABSENT: Self = Self(0);
    pub const F32: Self = Self(1);
    pub const F16: Self = Self(2);
    pub const BF16: Self = Self(3);
    pub const I32: Self = Self(4);
    pub const I64: Self = Self(5);
}

/// Numbers that lie side by side: one row.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Numbers<S = Input> {
    /// Where the first is.
    pub bytes: View<u8, S>,
    /// What they are.
    pub kind: Kind,
}

/// Rows in three dimensions.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Array<S = Input> {
    /// The first row.
    pub first: Numbers<S>,
    /// The bytes between neighbours in each dimension.
    pub strides: [u64; 3],
}

impl<S: Space> Array<S> {
    /// The row `at` these coordinates.
    pub fn row(self, at: Coordinates) -> Numbers<S> {
        self.first.skip_bytes((0..3).map(|d| u64::from(at[d]) * self.strides[d]).sum())
    }
}

/// An array that is repeated to fill a larger shape, which is how ggml broadcasts.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Repeated {
    /// One copy.
    pub array: Array,
    /// Its extents in the three slower dimensions.
    pub extents: [Divisor; 3],
}

impl Repeated {
    /// The row `at` these coordinates of the larger shape.
    pub fn row(self, at: Coordinates) -> Numbers {
        self.array.row(from_fn(|d| self.extents[d].divide(at[d]).1))
    }
}

impl<S: Space> Numbers<S> {
    /// Whether the op has this operand.
    pub fn is_present(self) -> bool {
        self.kind != Kind::ABSENT
    }

    /// The numbers that start `bytes` further on.
    #[must_use]
    pub fn skip_bytes(self, bytes: u64) -> Self {
        Self { bytes: self.bytes.offset(bytes as usize), ..self }
    }
}

impl Numbers {
    /// Starts to load a share of floats. What doesn't exist reads as zeros.
    #[track_caller]
    pub fn fetch<const N: usize>(self, share: Share<N>) -> Packed<N> {
        self.fetch_from(share, |column| column)
    }

    /// The same, with each piece from the column that `source` gives for its own.
    #[track_caller]
    pub fn fetch_from<const N: usize>(
        self,
        share: Share<N>,
        source: impl Fn(usize) -> usize,
    ) -> Packed<N> {
        let mut words = [0; SHARE];
        if self.kind == Kind::F32 {
            for i in starts(share) {
                let piece: [u32; N] = self.bytes.cast().load_vector(source(share.column(i)));
                words[i..i + N].copy_from_slice(&piece);
            }
        } else if self.is_present() {
            for i in starts(share) {
                let halves = self.bytes.cast::<u16>().offset(source(share.column(i)));
                if N == VECTOR {
                    words[i..i + N / 2].copy_from_slice(&halves.cast().load_vector::<4>(0_u32));
                } else {
                    words[i] = halves.load(0_u32).into();
                }
            }
        }
        Packed { words, kind: self.kind }
    }

    /// Asks the cache for a share of floats.
    #[track_caller]
    pub fn prefetch<const N: usize>(self, share: Share<N>) {
        let size = if self.kind == Kind::F32 { 4 } else { 2 };
        if self.is_present() {
            starts(share).for_each(|i| self.bytes.prefetch(share.column(i) * size));
        }
    }

    /// One float.
    #[track_caller]
    pub fn float(self, index: u32) -> f32 {
        self.fetch(Share::<1> { first: index as usize, step: 1, room: 1 }).widen()[0]
    }

    /// The first of these integers, if it is from 0 to `count − 1`.
    #[track_caller]
    pub fn index_below(self, count: u32) -> Option<u32> {
        let index = if self.kind == Kind::I64 {
            self.bytes.cast::<i64>().load(0_u32)
        } else {
            self.bytes.cast::<i32>().load(0_u32).into()
        };
        (index.cast_unsigned() < count.into()).then_some(index as u32)
    }
}

impl Numbers<Output> {
    /// Rounds a share to this type, and stores what exists of it.
    #[track_caller]
    pub fn store<const N: usize>(self, share: Share<N>, values: Values) {
        if self.kind == Kind::F32 {
            for i in starts(share) {
                self.bytes.cast().store_vector::<N>(share.column(i), from_fn(|j| values[i + j]));
            }
            return;
        }
        let Packed { words, .. } = Packed::<N>::narrow(values, self.kind);
        for i in starts(share) {
            let halves = self.bytes.cast::<u16>().offset(share.column(i));
            if N == VECTOR {
                halves.cast().store_vector::<4>(0_u32, from_fn(|j| words[i + j]));
            } else {
                halves.store(0_u32, words[i] as u16);
            }
        }
    }
}

/// The index in `share` of the first value of each piece that exists.
fn starts<const N: usize>(share: Share<N>) -> impl Iterator<Item = usize> {
    const { assert!(N == 1 || N == VECTOR, "a piece is one value, or a vector") };
    (0..Share::<N>::PIECES).map(|piece| piece * N).filter(move |&i| share.has(i))
}

/// A share as it is in memory. Each piece has `N` words, and 16-bit numbers fill the first half.
#[derive(Clone, Copy)]
pub struct Packed<const N: usize> {
    words: [u32; SHARE],
    kind: Kind,
}

impl<const N: usize> Packed<N> {
    /// The nearest numbers of this `kind`.
    pub fn narrow(values: Values, kind: Kind) -> Self {
        fn pack<const N: usize, T: Element>(values: Values) -> [u32; SHARE] {
            let mut words = [0; SHARE];
            for (word, first) in (0..SHARE).map(|i| (i, i + i % N)).filter(|(i, _)| 2 * (i % N) < N)
            {
                words[word] = T::pack(values[first], values[first + (N - 1).min(1)]);
            }
            words
        }
        let words = match kind {
            Kind::F16 => pack::<N, f16>(values),
            Kind::BF16 => pack::<N, bf16>(values),
            _ => cast(values),
        };
        Self { words, kind }
    }

    /// The same numbers, as f32s.
    pub fn widen(self) -> Values {
        let half = |i: usize| (self.words[i / N * N + i % N / 2] >> (i % N % 2 * 16)) as u16;
        match self.kind {
            Kind::F16 => from_fn(|i| f16::from_bits(half(i)).widen()),
            Kind::BF16 => from_fn(|i| bf16::from_bits(half(i)).widen()),
            _ => cast(self.words),
        }
    }
}

/// `combine` of the values that two shares have in the same places.
pub fn zip(a: Values, b: Values, combine: impl Fn(f32, f32) -> f32) -> Values {
    from_fn(|i| combine(a[i], b[i]))
}
