//! The K-quants: 256 values in a block, whose sub-blocks have small integer scales of their own.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{DType, Quantized};

/// 2-bit codes in sixteen sub-blocks of 16: `value = (d · scale) · q − dmin · min`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ2K {
    /// For each sub-block, its scale in the low nibble and its minimum in the high one.
    pub scales: [u8; 16],
    /// Each 32 bytes hold four times 32 codes, from the lowest bits up.
    pub qs: [u8; 64],
    /// The unit of the sub-blocks' scales.
    pub d: f16,
    /// The unit of the sub-blocks' minimums.
    pub dmin: f16,
}

/// 3-bit codes in sixteen sub-blocks of 16: `value = (d · (scale − 32)) · (q − 4)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ3K {
    /// Bit `j` of byte `l` is the third bit of code `32·j + l`.
    pub hmask: [u8; 32],
    /// The low two bits. Each 32 bytes hold four times 32 codes, from the lowest bits up.
    pub qs: [u8; 64],
    /// A 6-bit scale for each sub-block: eight bytes of their low nibbles, and four of their top bits.
    pub scales: [u8; 12],
    /// The unit of the sub-blocks' scales.
    pub d: f16,
}

// ANCHOR: q4_k
/// 4-bit codes in eight sub-blocks of 32: `value = (d · scale) · q − dmin · min`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ4K {
    /// The unit of the sub-blocks' scales.
    pub d: f16,
    /// The unit of the sub-blocks' minimums.
    pub dmin: f16,
    /// A 6-bit scale and a 6-bit minimum for each sub-block.
    pub scales: [u8; 12],
    /// Each 32 bytes hold one sub-block in their low nibbles and the next in their high ones.
    pub qs: [u8; 128],
}
// ANCHOR_END: q4_k

/// 5-bit codes, otherwise as [`BlockQ4K`].
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ5K {
    /// The unit of the sub-blocks' scales.
    pub d: f16,
    /// The unit of the sub-blocks' minimums.
    pub dmin: f16,
    /// A 6-bit scale and a 6-bit minimum for each sub-block.
    pub scales: [u8; 12],
    /// Bit `j` of byte `l` is the fifth bit of code `l` in sub-block `j`.
    pub qh: [u8; 32],
    /// The low four bits of the codes, as in [`BlockQ4K`].
    pub qs: [u8; 128],
}

/// 6-bit codes in sixteen sub-blocks of 16: `value = (d · scale) · (q − 32)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ6K {
    /// The low four bits. Each 64 bytes hold 64 codes in their low nibbles, then 64 in their high ones.
    pub ql: [u8; 128],
    /// The high two bits. Each 32 bytes hold four times 32 codes, from the lowest bits up.
    pub qh: [u8; 64],
    /// A scale for each sub-block.
    pub scales: [i8; 16],
    /// The unit of the sub-blocks' scales.
    pub d: f16,
}

/// The scale and the minimum of the sub-block that holds value `index`.
///
/// The first four sub-blocks have theirs in the low six bits of bytes 0..4 and 4..8. The last four
/// have a nibble each in bytes 8..12, and their top two bits in what the first four leave free.
#[inline]
fn scale_and_min(packed: &[u8; 12], index: usize) -> (f32, f32) {
    let j = index / 32;
    let (scale, min) = if j < 4 {
        (packed[j] & 63, packed[j + 4] & 63)
    } else {
        let (nibbles, scale_top, min_top) = (packed[j + 4], packed[j - 4] >> 6, packed[j] >> 6);
        (nibbles & 0xF | scale_top << 4, nibbles >> 4 | min_top << 4)
    };
    (scale.into(), min.into())
}

#[inline]
fn nibble(qs: &[u8; 128], index: usize) -> i32 {
    i32::from(qs[index / 64 * 32 + index % 32] >> (index / 32 % 2 * 4) & 0xF)
}

/// Q4_K and Q5_K differ only in their codes.
macro_rules! with_minimums {
    ($block:ty, $dtype:ident, code $code:expr) => {
        impl Quantized for $block {
            const QUANTIZED_DTYPE: DType = DType::$dtype;

            #[inline]
            fn code(&self, index: usize) -> i32 {
                let code: fn(&Self, usize) -> i32 = $code;
                code(self, index)
            }

            #[inline]
            fn scale(&self, index: usize) -> f32 {
                self.d.to_f32_const() * scale_and_min(&self.scales, index).0
            }

            #[inline]
            fn min(&self, index: usize) -> Option<f32> {
                Some(-(self.dmin.to_f32_const() * scale_and_min(&self.scales, index).1))
            }
        }
    };
}

with_minimums!(BlockQ4K, Q4_K, code | block, i | nibble(&block.qs, i));
with_minimums!(
    BlockQ5K,
    Q5_K,
    code | block,
    i | { nibble(&block.qs, i) | i32::from(block.qh[i % 32] >> (i / 32) & 1) << 4 }
);

impl Quantized for BlockQ6K {
    const QUANTIZED_DTYPE: DType = DType::Q6_K;
    const ZERO: i32 = 32;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let (half, within) = (index / 128, index % 128);
        let low = self.ql[64 * half + within % 64] >> (within / 64 * 4) & 0xF;
        let high = self.qh[32 * half + within % 32] >> (within / 32 * 2) & 3;
        i32::from(low | high << 4)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        self.d.to_f32_const() * f32::from(self.scales[index / 16])
    }
}

impl Quantized for BlockQ3K {
    const QUANTIZED_DTYPE: DType = DType::Q3_K;
    const ZERO: i32 = 4;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let low = two_bits(&self.qs, index);
        let high = self.hmask[index % 32] >> (index / 32) & 1;
        i32::from(low | high << 2)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        let sub_block = index / 16;
        let low = self.scales[sub_block % 8] >> (sub_block / 8 * 4) & 0xF;
        let high = self.scales[8 + sub_block % 4] >> (sub_block / 4 * 2) & 3;
        self.d.to_f32_const() * (f32::from(low | high << 4) - 32.0)
    }
}

impl Quantized for BlockQ2K {
    const QUANTIZED_DTYPE: DType = DType::Q2_K;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        two_bits(&self.qs, index).into()
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        self.d.to_f32_const() * f32::from(self.scales[index / 16] & 0xF)
    }

    #[inline]
    fn min(&self, index: usize) -> Option<f32> {
        Some(-(self.dmin.to_f32_const() * f32::from(self.scales[index / 16] >> 4)))
    }
}

/// Those of value `index`, where each 32 bytes hold four times 32 values.
#[inline]
pub(crate) fn two_bits(qs: &[u8; 64], index: usize) -> u8 {
    qs[index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2) & 3
}
