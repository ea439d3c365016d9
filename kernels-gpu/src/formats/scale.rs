//! The arithmetic of scales, in the type that a kernel multiplies codes with.

use compat::f16;
use simt::{Half2, byte_perm, f16_to_f32};

use super::halves;

/// Two of the bytes of a word, each of which holds a small integer.
#[derive(Clone, Copy)]
pub struct TwoBytes {
    /// The four bytes.
    pub word: u32,
    /// Which of them are meant.
    pub indices: [u32; 2],
}

/// A scale or a minimum: an f32 for `dp4a`, and two equal f16s for tensor cores.
pub trait Scale: Copy {
    /// One that is stored as an f16.
    fn stored(value: f16) -> Self;
    /// The nearest to one that is stored in any other way.
    fn nearest(value: f32) -> Self;
    /// Times each of two bytes, less their `zero`.
    fn times_bytes(self, bytes: TwoBytes, zero: u8) -> [Self; 2];
    /// Times a signed byte.
    fn times_signed(self, byte: i8) -> Self;

    /// The scales `d · scale` and the minimums `−dmin · min` of two sub-blocks, in that order.
    ///
    /// A weight near zero is the small difference of two large numbers. In f16s, their rounding errors
    /// would be most of what is left, and a large activation would magnify them. So there, codes count from
    /// the `middle` one, whose value takes the minimum's place and is rounded only once it is small.
    fn with_minimums(units: [f16; 2], bytes: [TwoBytes; 2], middle: u32) -> [[Self; 2]; 2];

    /// What adds nothing, not even to −0.
    fn none() -> Self {
        Self::nearest(-0.0)
    }
}

impl Scale for f32 {
    #[inline]
    fn stored(value: f16) -> Self {
        f16_to_f32(value)
    }

    #[inline]
    fn nearest(value: f32) -> Self {
        value
    }

    #[inline]
    fn times_bytes(self, TwoBytes { word, indices }: TwoBytes, zero: u8) -> [Self; 2] {
        indices.map(|index| self * (f32::from((word >> (8 * index)) as u8) - f32::from(zero)))
    }

    #[inline]
    fn times_signed(self, byte: i8) -> Self {
        self * f32::from(byte)
    }

    #[inline]
    fn with_minimums([d, dmin]: [f16; 2], [scales, mins]: [TwoBytes; 2], _: u32) -> [[Self; 2]; 2] {
        [Self::stored(d).times_bytes(scales, 0), Self::stored(-dmin).times_bytes(mins, 0)]
    }
}

/// Conversion instructions run at an eighth of the rate of others. But from 1024 to 2048 an f16 counts
/// in ones, so a byte that is put in the low bits of 1024 has been converted.
#[inline]
pub(super) fn convert(TwoBytes { word, indices: [first, second] }: TwoBytes, zero: u8) -> Half2 {
    let under_the_exponent = 0x5050 + first + (second << 8);
    let biased = Half2(byte_perm(word, Half2::splat(1024.0).0, under_the_exponent));
    biased - Half2::splat(1024.0 + f32::from(zero))
}

/// Each of two numbers, in both halves of a register.
#[inline]
fn each_twice(both: Half2) -> [Half2; 2] {
    halves(both.0).map(Half2::twice)
}

impl Scale for Half2 {
    #[inline]
    fn stored(value: f16) -> Self {
        Self::twice(value)
    }

    #[inline]
    fn nearest(value: f32) -> Self {
        Self::splat(value)
    }

    #[inline]
    fn times_bytes(self, bytes: TwoBytes, zero: u8) -> [Self; 2] {
        each_twice(self * convert(bytes, zero))
    }

    #[inline]
    fn times_signed(self, byte: i8) -> Self {
        let base = Self::splat(1024.0 + 128.0);
        self * (Self(base.0.wrapping_add_signed(i32::from(byte) * 0x0001_0001)) - base)
    }

    #[inline]
    fn with_minimums([d, dmin]: [f16; 2], bytes: [TwoBytes; 2], middle: u32) -> [[Self; 2]; 2] {
        /// The sign, the exponent, and so few bits of mantissa that the product with six more is exact.
        const LEADING_BITS: u16 = 0xFFC0;
        let [scales, mins] = bytes.map(|bytes| convert(bytes, 0));
        let coarse = Self::twice(f16::from_bits((-dmin).to_bits() & LEADING_BITS));
        let fine = Self::twice(-dmin) - coarse;
        let d = Self::twice(d);
        let roughly_the_middle = (d * Self::splat(middle as f32)).fma(scales, coarse * mins);
        [each_twice(d * scales), each_twice(fine.fma(mins, roughly_the_middle))]
    }
}
