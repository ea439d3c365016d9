//! Two f16s in a register, which one instruction works on together.

use core::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::backend;

/// A pair of f16s: the first in the low 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Half2(pub u32);

impl Half2 {
    /// The nearest f16 to `value`, twice.
    #[inline]
    pub fn splat(value: f32) -> Self {
        Self(backend::splat_half2(value))
    }

    /// `value`, twice. As an operand this is free, since instructions can read either half of a register twice.
    #[inline]
    pub fn twice(value: f16) -> Self {
        Self(backend::twice(value.to_bits()))
    }

    /// `self · factor + addend`, rounded once.
    #[inline]
    #[must_use]
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        Self(backend::fma_half2(self.0, factor.0, addend.0))
    }
}

// Each of these is exact as an `fma`, which is also how the hardware does them.

impl Add for Half2 {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.fma(Self::splat(1.0), other)
    }
}

impl Sub for Half2 {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        other.fma(Self::splat(-1.0), self)
    }
}

impl Mul for Half2 {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        self.fma(other, Self::splat(-0.0))
    }
}
