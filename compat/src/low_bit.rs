//! The formats of models that were trained to have only two to four values: `value = d · code`.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::k_quants::two_bits;
use crate::{DType, Quantized};

/// 128 codes of −1 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ1_0 {
    /// The scale.
    pub d: f16,
    /// A bit for each value that is positive.
    pub qs: [u8; 16],
}

/// 64 codes from −1 to 2.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ2_0 {
    /// The scale.
    pub d: f16,
    /// Each code plus one, four neighbours to a byte.
    pub qs: [u8; 16],
}

/// 256 codes of −1, 0 or 1. A byte is a fraction of 256, whose digits in base 3 are codes plus one.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockTQ1_0 {
    /// The first 32 bytes have five times 32 codes, from their first digits on. The other 16 have five times 16.
    pub qs: [u8; 48],
    /// The last four times four.
    pub qh: [u8; 4],
    /// The scale.
    pub d: f16,
}

/// 256 codes of −1, 0 or 1, in two bits each.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockTQ2_0 {
    /// Each code plus one. Each 32 bytes hold four times 32, from the lowest bits up.
    pub qs: [u8; 64],
    /// The scale.
    pub d: f16,
}

impl BlockQ1_0 {
    #[inline]
    fn unpack(&self, index: usize) -> i32 {
        2 * i32::from(self.qs[index / 8] >> (index % 8) & 1) - 1
    }
}

impl BlockQ2_0 {
    #[inline]
    fn unpack(&self, index: usize) -> i32 {
        i32::from(self.qs[index / 4] >> (index % 4 * 2) & 3) - 1
    }
}

impl BlockTQ1_0 {
    #[inline]
    fn unpack(&self, index: usize) -> i32 {
        let (byte, digit) = match index {
            ..160 => (self.qs[index % 32], index / 32),
            160..240 => (self.qs[32 + index % 16], (index - 160) / 16),
            _ => (self.qh[index % 4], (index - 240) / 4),
        };
        let from_that_digit_on = byte.wrapping_mul([1, 3, 9, 27, 81][digit]);
        3 * i32::from(from_that_digit_on) / 256 - 1
    }
}

impl BlockTQ2_0 {
    #[inline]
    fn unpack(&self, index: usize) -> i32 {
        i32::from(two_bits(&self.qs, index)) - 1
    }
}

macro_rules! with_one_scale {
    ($($block:ty: $dtype:ident),*) => {$(
        impl Quantized for $block {
            const QUANTIZED_DTYPE: DType = DType::$dtype;

            #[inline]
            fn code(&self, index: usize) -> i32 {
                self.unpack(index)
            }

            #[inline]
            fn scale(&self, _index: usize) -> f32 {
                self.d.to_f32_const()
            }
        }
    )*};
}

with_one_scale!(BlockQ1_0: Q1_0, BlockQ2_0: Q2_0, BlockTQ1_0: TQ1_0, BlockTQ2_0: TQ2_0);
