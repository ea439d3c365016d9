//! Arrays whose type is told at launch, and how a share of one gets to registers and back.
//!
//! Fetching and widening are separate steps, so that a kernel can have the loads of all its operands
//! under way before it waits for the first.

use core::array::from_fn;
use core::marker::PhantomData;

use bytemuck::cast;
use compat::{bf16, f16};
use simt::space::{Input, Output, Space};
use simt::tensor::Element;
use simt::{Parameter, View};

use super::access::{Access, Singles};
use super::plan::{Coordinates, Divisor, SHARE, Share, Values};
use crate::formats::Float;
use crate::formats::kind::Kind;

impl Kind {
    /// The same kind of float, but a constant where `A` knows it.
    fn known_to<A: Access>(self) -> Self {
        if A::ALL_F16 { Self::F16 } else { self }
    }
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
    pub fn fetch<A: Access>(self, share: Share<A>) -> Packed<A> {
        self.fetch_from(share, |column| column)
    }

    /// The same, for an optional operand.
    #[track_caller]
    pub fn fetch_if_present<A: Access>(self, share: Share<A>) -> Option<Packed<A>> {
        if self.is_present() { Some(self.fetch(share)) } else { None }
    }

    /// The same, with each piece from the column that `source` gives for its own.
    #[track_caller]
    pub fn fetch_from<A: Access>(
        self,
        share: Share<A>,
        source: impl Fn(usize) -> usize,
    ) -> Packed<A> {
        let (mut words, kind) = ([0; SHARE], self.kind.known_to::<A>());
        let mut load = |size: usize| {
            for i in Share::<A>::starts().filter(|&i| share.has(i)) {
                let piece = self.bytes.offset(source(share.column(i)) * size);
                match A::PIECE * size {
                    2 => words[i] = piece.cast::<u16>().load(0_u32).into(),
                    4 => words[i] = piece.cast().load(0_u32),
                    16 => words[i..i + 4].copy_from_slice(&piece.cast().load_vector::<4>(0_u32)),
                    _ => words[i..i + 8].copy_from_slice(&piece.cast().load_vector::<8>(0_u32)),
                }
            }
        };
        if kind == Kind::F32 {
            load(4)
        } else {
            load(2)
        }
        Packed { words, kind, access: PhantomData }
    }

    /// Asks the cache for a share of floats.
    #[track_caller]
    pub fn prefetch<A: Access>(self, share: Share<A>) {
        let size = if self.kind.known_to::<A>() == Kind::F32 { 4 } else { 2 };
        if self.is_present() {
            for i in Share::<A>::starts().filter(|&i| share.has(i)) {
                self.bytes.prefetch(share.column(i) * size);
            }
        }
    }

    /// One float.
    #[track_caller]
    pub fn float(self, index: u32) -> f32 {
        self.fetch(Share::<Singles>::new(index as usize, 1, 1)).widen()[0]
    }

    /// The first of these integers.
    #[track_caller]
    pub fn integer(self) -> i64 {
        if self.kind == Kind::I64 {
            self.bytes.cast::<i64>().load(0_u32)
        } else {
            self.bytes.cast::<i32>().load(0_u32).into()
        }
    }
}

impl Numbers<Output> {
    /// Rounds a share to this type, and stores what exists of it.
    #[track_caller]
    pub fn store<A: Access>(self, share: Share<A>, values: Values) {
        let Packed { words, kind, .. } = Packed::<A>::narrow(values, self.kind);
        let store = |size: usize| {
            for i in Share::<A>::starts().filter(|&i| share.has(i)) {
                let piece = self.bytes.offset(share.column(i) * size);
                match A::PIECE * size {
                    2 => piece.cast().store(0_u32, words[i] as u16),
                    4 => piece.cast().store(0_u32, words[i]),
                    16 => piece.cast().store_vector::<4>(0_u32, from_fn(|j| words[i + j])),
                    _ => piece.cast().store_vector::<8>(0_u32, from_fn(|j| words[i + j])),
                }
            }
        };
        if kind == Kind::F32 { store(4) } else { store(2) }
    }
}

/// A share as it is in memory. A piece has a word for each value, and 16-bit ones fill the first half.
#[derive(Clone, Copy)]
pub struct Packed<A> {
    words: [u32; SHARE],
    kind: Kind,
    access: PhantomData<A>,
}

impl<A: Access> Packed<A> {
    /// Stands for an operand that is not there.
    pub const ABSENT: Self = Self { words: [0; SHARE], kind: Kind::ABSENT, access: PhantomData };

    /// The nearest numbers of this `kind`.
    pub fn narrow(values: Values, kind: Kind) -> Self {
        let in_pairs = |pack: fn(f32, f32) -> u32| {
            from_fn(|word| {
                let (piece, low) = (word - word % A::PIECE, word % A::PIECE * 2);
                let value = |i: usize| if i < A::PIECE { values[piece + i] } else { 0.0 };
                if low < A::PIECE { pack(value(low), value(low + 1)) } else { 0 }
            })
        };
        let kind = kind.known_to::<A>();
        let words = match kind {
            Kind::F16 => in_pairs(f16::pack),
            Kind::BF16 => in_pairs(bf16::pack),
            _ => cast(values),
        };
        Self { words, kind, access: PhantomData }
    }

    /// The same numbers, as f32s.
    pub fn widen(self) -> Values {
        let half = |i: usize| {
            let within = i % A::PIECE;
            (self.words[i - within + within / 2] >> (within % 2 * 16)) as u16
        };
        match self.kind.known_to::<A>() {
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
