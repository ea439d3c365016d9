//! The arithmetic of scales, in the type that a kernel multiplies codes with.

use compat::f16;
use simt::{Half2, byte_perm, f16_to_f32};

use super::halves;

/// A scale or a minimum: an f32 for `dp4a`, and two equal f16s for tensor cores.
pub trait Scale: Copy {
    /// One that is stored as it is.
    fn stored(value: f16) -> Self;
    /// Times each byte of the low (0) or the high (1) `half` of `word`.
    fn times_bytes(self, word: u32, half: u32) -> [Self; 2];
    /// Times a signed byte.
    fn times_signed(self, byte: i8) -> Self;

    /// What adds nothing, not even to −0.
    fn none() -> Self {
        Self::stored(f16::NEG_ZERO)
    }
}

impl Scale for f32 {
    fn stored(value: f16) -> Self {
        f16_to_f32(value)
    }

    fn times_bytes(self, word: u32, half: u32) -> [Self; 2] {
        [0, 1].map(|byte| self * f32::from((word >> (8 * (2 * half + byte))) as u8))
    }

    fn times_signed(self, byte: i8) -> Self {
        self * f32::from(byte)
    }
}

/// Conversion instructions run at an eighth of the rate of others. But from 1024 to 2048 an f16 counts
/// in ones, so a byte that is put in the low bits of 1024 has been converted.
impl Scale for Half2 {
    fn stored(value: f16) -> Self {
        Self::twice(value)
    }

    fn times_bytes(self, word: u32, half: u32) -> [Self; 2] {
        let base = Self::splat(1024.0);
        let both = self * (Self(byte_perm(word, base.0, 0x5150 + 0x0202 * half)) - base);
        halves(both.0).map(Self::twice)
    }

    fn none() -> Self {
        Self::splat(-0.0)
    }

    fn times_signed(self, byte: i8) -> Self {
        let base = Self::splat(1024.0 + 128.0);
        self * (Self(base.0.wrapping_add_signed(i32::from(byte) * 0x0001_0001)) - base)
    }
}
