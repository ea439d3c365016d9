//! Arrays with a stride in every dimension, for the kernels in which a thread owns a single value.

use simt::Parameter;
use simt::space::{Input, Output, Space};

use super::operand::Numbers;
use super::partition::{ITEMS_PER_THREAD, Items};
use crate::divisor::Divisor;
use crate::formats::kind::Kind;

/// Where a value is in all four dimensions, slowest first.
pub type Place = [u64; 4];

/// Numbers in four dimensions, slowest first.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Scattered<S = Input> {
    /// The first of them.
    pub first: Numbers<S>,
    /// The extents.
    pub shape: [u64; 4],
    /// The bytes between neighbours.
    pub strides: [u64; 4],
}

impl<S: Space> Scattered<S> {
    /// Where the value at `place` is.
    pub fn at(self, place: Place) -> Numbers<S> {
        self.first.skip_bytes((0..4).map(|d| place[d] * self.strides[d]).sum())
    }

    /// Whether it has a value at `place`.
    pub fn has(self, place: Place) -> bool {
        (0..4).all(|d| place[d] < self.shape[d])
    }

    /// Where the value with this `number` is, if the last dimension counts fastest.
    pub fn nth(self, mut number: u64) -> Numbers<S> {
        let mut place = [0; 4];
        for d in (1..4).rev() {
            (number, place[d]) = (number / self.shape[d], number % self.shape[d]);
        }
        place[0] = number;
        self.at(place)
    }
}

/// Such an array, repeated to fill a larger shape.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Repeated {
    /// One copy.
    pub array: Scattered,
    /// Its extent in each dimension in which it repeats. The others are zeroed.
    pub periods: [Divisor; 4],
}

impl Repeated {
    /// The place in one copy that a `place` of the larger shape has.
    #[inline]
    pub fn within(self, place: Place) -> Place {
        core::array::from_fn(|d| match self.periods[d].get() {
            0 => place[d],
            _ => self.periods[d].remainder(place[d] as u32).into(),
        })
    }
}

impl Numbers {
    /// The first of these floats or I32s, as an f32.
    #[track_caller]
    pub fn number(self) -> f32 {
        if self.kind == Kind::I32 { self.integer() as f32 } else { self.float(0) }
    }
}

impl Numbers<Output> {
    /// Writes the first of these floats, or of these I32s with the fraction cut off.
    #[track_caller]
    pub fn store_number(self, value: f32) {
        if self.kind == Kind::I32 {
            self.bytes.cast().store(0_u32, value as i32);
        } else {
            self.store(Items::one(0), [value; ITEMS_PER_THREAD]);
        }
    }

    /// Gives the first of these the number at `source`, which keeps all its bits if both are I32s.
    #[track_caller]
    pub fn copy_from(self, source: Numbers) {
        if self.kind == Kind::I32 && source.kind == Kind::I32 {
            self.bytes.cast().store(0_u32, source.integer() as i32);
        } else {
            self.store_number(source.number());
        }
    }
}
