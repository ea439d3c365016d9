//! Division by a number that the host knows, as CUTLASS's `FastDivmod` does it.

use bytemuck::{Pod, Zeroable};

/// A divisor, as a multiplication and a shift. A GPU has no instruction that divides integers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// For a `value` from 1 to 2³¹ − 1.
    pub fn new(value: u32) -> Self {
        let power = value.next_power_of_two();
        // The reciprocal has 33 bits. The first is always set, and `divide` adds its part by itself.
        let multiplier = (u64::from(power - value) << 32) / u64::from(value) + 1;
        Self { value, multiplier: multiplier as u32, shift: power.ilog2() }
    }

    /// What it divides by.
    #[inline]
    pub fn get(self) -> u32 {
        self.value
    }

    /// The quotient of a number below 2³¹.
    #[inline]
    pub fn quotient(self, number: u32) -> u32 {
        self.divide(number).0
    }

    /// The remainder of a number below 2³¹.
    #[inline]
    pub fn remainder(self, number: u32) -> u32 {
        self.divide(number).1
    }

    /// The quotient and the remainder of a number below 2³¹.
    #[inline]
    pub fn divide(self, number: u32) -> (u32, u32) {
        let high = ((u64::from(number) * u64::from(self.multiplier)) >> 32) as u32;
        let quotient = (high + number) >> self.shift;
        (quotient, number - quotient * self.value)
    }
}
