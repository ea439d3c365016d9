//! Eight values are a point of a grid and their signs: `value = d · (scale + ½) / 4 · ±magnitude`.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{IQ2_MAGNITUDES, grids, level, nibble, point, signed, with_eighth_sign};
use crate::{DType, Quantized};

/// An 8-bit index and seven signs for each eight values, and a scale for each 32.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ2XXS {
    /// The unit of the scales.
    pub d: f16,
    /// Two words for each 32 values: four indices; and four times seven signs, with the scale above them.
    pub qs: [[[u8; 4]; 2]; 8],
}

/// A 9-bit index and seven signs for each eight values, and a scale for each 16.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ2XS {
    /// The unit of the scales.
    pub d: f16,
    /// The indices, each with its signs above it.
    pub qs: [u16; 32],
    /// A nibble for each sub-block of 16, the low one first.
    pub scales: [u8; 8],
}

/// A 10-bit index and eight signs for each eight values, and a scale for each 16.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ2S {
    /// The unit of the scales.
    pub d: f16,
    /// The low eight bits of the 32 indices, and then a bit for each value that is negative.
    pub qs: [u8; 64],
    /// The high two bits of the indices, from the lowest bits up.
    pub qh: [u8; 8],
    /// A nibble for each sub-block of 16, the low one first.
    pub scales: [u8; 8],
}

#[inline]
fn code(point: u32, signs: u32, index: usize) -> i32 {
    signed(IQ2_MAGNITUDES[level(point, index)], signs, index)
}

#[inline]
fn scale(d: f16, nibble: u8) -> f32 {
    d.to_f32_const() * (0.5 + f32::from(nibble)) * 0.25
}

impl Quantized for BlockIQ2XXS {
    const QUANTIZED_DTYPE: DType = DType::IQ2_XXS;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let ([indices, signs], within) = (self.qs[index / 32], index / 8 % 4);
        let signs = with_eighth_sign(u32::from_le_bytes(signs) >> (7 * within));
        code(point(&grids::IQ2_XXS, indices[within].into()), signs, index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        scale(self.d, self.qs[index / 32][1][3] >> 4)
    }
}

impl Quantized for BlockIQ2XS {
    const QUANTIZED_DTYPE: DType = DType::IQ2_XS;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let bits = u32::from(self.qs[index / 8]);
        code(point(&grids::IQ2_XS, bits), with_eighth_sign(bits >> 9), index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        scale(self.d, nibble(&self.scales, index / 16))
    }
}

impl Quantized for BlockIQ2S {
    const QUANTIZED_DTYPE: DType = DType::IQ2_S;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let high_bits = u32::from(self.qh[index / 32]) >> (index / 8 % 4 * 2);
        let point = point(&grids::IQ2_S, u32::from(self.qs[index / 8]) | high_bits << 8);
        code(point, self.qs[32 + index / 8].into(), index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        scale(self.d, nibble(&self.scales, index / 16))
    }
}
