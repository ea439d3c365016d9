//! Four values are a point of a grid and their signs, and 32 share a scale.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{grids, nibble, point, signed, with_eighth_sign};
use crate::{DType, Quantized};

/// An 8-bit index for each four values: `value = d · (scale + ½) / 2 · ±magnitude`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ3XXS {
    /// The unit of the scales.
    pub d: f16,
    /// The indices.
    pub qs: [u8; 64],
    /// A word for each 32 values: seven signs for each eight, with the scale above them.
    pub signs: [[u8; 4]; 8],
}

/// A 9-bit index for each four values: `value = d · (2·scale + 1) · ±magnitude`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ3S {
    /// The unit of the scales.
    pub d: f16,
    /// The low eight bits of the indices.
    pub qs: [u8; 64],
    /// Their ninth bits.
    pub qh: [u8; 8],
    /// A bit for each value that is negative.
    pub signs: [u8; 32],
    /// A nibble for each 32 values, the low one first.
    pub scales: [u8; 4],
}

impl Quantized for BlockIQ3XXS {
    const QUANTIZED_DTYPE: DType = DType::IQ3_XXS;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let signs = u32::from_le_bytes(self.signs[index / 32]) >> (index / 8 % 4 * 7);
        let point = point(&grids::IQ3_XXS, self.qs[index / 4].into());
        signed(point.to_le_bytes()[index % 4], with_eighth_sign(signs), index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        self.d.to_f32_const() * (0.5 + f32::from(self.signs[index / 32][3] >> 4)) * 0.5
    }
}

impl Quantized for BlockIQ3S {
    const QUANTIZED_DTYPE: DType = DType::IQ3_S;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let ninth_bit = u32::from(self.qh[index / 32]) >> (index / 4 % 8);
        let point = point(&grids::IQ3_S, u32::from(self.qs[index / 4]) | ninth_bit << 8);
        signed(point.to_le_bytes()[index % 4], self.signs[index / 8].into(), index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        self.d.to_f32_const() * f32::from(2 * nibble(&self.scales, index / 32) + 1)
    }
}
