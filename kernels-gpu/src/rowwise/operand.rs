//! Arrays whose type is told at launch, and how a thread's items of one get to registers and back.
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

use super::access::Access;
use super::partition::{Coordinates, ITEMS_PER_THREAD, Items, Values};
use crate::divisor::Divisor;
use crate::formats::Float;
use crate::formats::kind::Kind;

impl Kind {
    /// The same kind of float, but a constant where `A` knows it.
    fn known_to<A: Access>(self) -> Self {
        if A::ALL_F16 { Self::F16 } else { self }
    }

    /// The size of a float of this kind.
    fn float_bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// Numbers that lie side by side: one row.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Numbers<S = Input> {
    /// Where the first is.
    pub bytes: View<u8, S>,
    /// What they are: F32, F16 or BF16, or for indices I32 or I64.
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
        let bytes =
            (0..3).map(|dimension| u64::from(at[dimension]) * self.strides[dimension]).sum();
        self.first.skip_bytes(bytes)
    }
}

/// An array that is repeated to fill a larger shape, which is how ggml broadcasts.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Broadcast {
    /// One copy.
    pub array: Array,
    /// Its extents in the three slower dimensions.
    pub extents: [Divisor; 3],
}

impl Broadcast {
    /// The row `at` these coordinates of the larger shape.
    pub fn row(self, at: Coordinates) -> Numbers {
        self.array.row(from_fn(|dimension| self.extents[dimension].remainder(at[dimension])))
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
    /// Starts to load items that are floats. What doesn't exist reads as zeros.
    #[track_caller]
    pub fn fetch<A: Access>(self, items: Items<A>) -> Packed<A> {
        self.fetch_from(items, |column| column)
    }

    /// The same, for an optional operand.
    #[track_caller]
    pub fn fetch_if_present<A: Access>(self, items: Items<A>) -> Option<Packed<A>> {
        if self.is_present() { Some(self.fetch(items)) } else { None }
    }

    /// The same, with each vector from the column that `source` gives for its own.
    #[track_caller]
    pub fn fetch_from<A: Access>(
        self,
        items: Items<A>,
        source: impl Fn(usize) -> usize,
    ) -> Packed<A> {
        const { assert!(matches!(A::WIDTH, 1 | 8), "there are loads for vectors of 1 and of 8") };
        let (mut words, kind) = ([0; ITEMS_PER_THREAD], self.kind.known_to::<A>());
        // The size is a constant in each call, so one arm of the match remains.
        let mut load = |item_bytes: usize| {
            for i in Items::<A>::vector_starts().filter(|&i| items.has(i)) {
                let vector = self.bytes.offset(source(items.column(i)) * item_bytes);
                match A::WIDTH * item_bytes {
                    2 => words[i] = vector.cast::<u16>().load(0_u32).into(),
                    4 => words[i] = vector.cast().load(0_u32),
                    16 => words[i..i + 4].copy_from_slice(&vector.cast().load_vector::<4>(0_u32)),
                    _ => words[i..i + 8].copy_from_slice(&vector.cast().load_vector::<8>(0_u32)),
                }
            }
        };
        if kind == Kind::F32 {
            load(size_of::<f32>())
        } else {
            load(size_of::<f16>())
        }
        Packed { words, kind, access: PhantomData }
    }

    /// Asks the cache for items that are floats.
    #[track_caller]
    pub fn prefetch<A: Access>(self, items: Items<A>) {
        let item_bytes = self.kind.known_to::<A>().float_bytes();
        if self.is_present() {
            for i in Items::<A>::vector_starts().filter(|&i| items.has(i)) {
                self.bytes.prefetch(items.column(i) * item_bytes);
            }
        }
    }

    /// One float.
    #[track_caller]
    pub fn float(self, index: u32) -> f32 {
        self.fetch(Items::one(index as usize)).widen()[0]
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
    /// Rounds items to this type, and stores those that exist.
    #[track_caller]
    pub fn store<A: Access>(self, items: Items<A>, values: Values) {
        const { assert!(matches!(A::WIDTH, 1 | 8), "there are stores for vectors of 1 and of 8") };
        let Packed { words, kind, .. } = Packed::<A>::narrow(values, self.kind);
        let store = |item_bytes: usize| {
            for i in Items::<A>::vector_starts().filter(|&i| items.has(i)) {
                let vector = self.bytes.offset(items.column(i) * item_bytes);
                match A::WIDTH * item_bytes {
                    2 => vector.cast().store(0_u32, words[i] as u16),
                    4 => vector.cast().store(0_u32, words[i]),
                    16 => vector.cast().store_vector::<4>(0_u32, from_fn(|j| words[i + j])),
                    _ => vector.cast().store_vector::<8>(0_u32, from_fn(|j| words[i + j])),
                }
            }
        };
        if kind == Kind::F32 { store(size_of::<f32>()) } else { store(size_of::<f16>()) }
    }
}

/// A thread's items as they are in memory. A vector has a word for each item, and 16-bit items fill
/// the first half of its words.
#[derive(Clone, Copy)]
pub struct Packed<A> {
    words: [u32; ITEMS_PER_THREAD],
    kind: Kind,
    access: PhantomData<A>,
}

impl<A: Access> Packed<A> {
    /// Stands for an operand that is not there.
    pub const ABSENT: Self =
        Self { words: [0; ITEMS_PER_THREAD], kind: Kind::ABSENT, access: PhantomData };

    /// The nearest numbers of this `kind`.
    pub fn narrow(values: Values, kind: Kind) -> Self {
        let in_pairs = |pack: fn(f32, f32) -> u32| {
            from_fn(|word| {
                // Word `i` of a vector holds its items `2i` and `2i + 1`, as far as it has those.
                let in_vector = word % A::WIDTH;
                let (first, low) = (word - in_vector, 2 * in_vector);
                let item = |i: usize| if i < A::WIDTH { values[first + i] } else { 0.0 };
                if low < A::WIDTH { pack(item(low), item(low + 1)) } else { 0 }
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
        let bits = |item: usize| {
            let in_vector = item % A::WIDTH;
            let word = self.words[item - in_vector + in_vector / 2];
            if in_vector.is_multiple_of(2) { word as u16 } else { (word >> 16) as u16 }
        };
        match self.kind.known_to::<A>() {
            Kind::F16 => from_fn(|i| f16::from_bits(bits(i)).widen()),
            Kind::BF16 => from_fn(|i| bf16::from_bits(bits(i)).widen()),
            _ => cast(self.words),
        }
    }
}

/// `combine` of the values that two operands have in the same places.
pub fn zip(a: Values, b: Values, combine: impl Fn(f32, f32) -> f32) -> Values {
    from_fn(|i| combine(a[i], b[i]))
}
