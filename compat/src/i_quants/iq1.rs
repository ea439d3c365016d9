//! Eight values are a point of a grid of 2048, whose levels are −1, 0 and 1, moved up or down by ⅛.
//! Codes count in those eighths.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{grids, level, nibble, point};
use crate::{DType, Quantized};

/// A scale and a direction for each 32 values: `value = d · (2·scale + 1) · (level ± ⅛)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ1S {
    /// The unit of the scales.
    pub d: f16,
    /// The low eight bits of the 32 indices.
    pub qs: [u8; 32],
    /// For each 32 values, from the lowest bits up: three more bits of four indices, three bits of
    /// scale, and a bit that is set if the levels move down.
    pub qh: [u16; 8],
}

/// The same with a scale for each 16 values, and a direction for each 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ1M {
    /// The low eight bits of the 32 indices.
    pub qs: [u8; 32],
    /// A nibble for each index: three more of its bits, and the direction.
    pub qh: [u8; 16],
    /// Each has four scales of three bits, and above them a quarter of the f16 `d`.
    pub scales: [u16; 4],
}

#[inline]
fn eighths(point_index: u32, moves_down: bool, index: usize) -> i32 {
    let level = level(point(&grids::IQ1_S, point_index), index) as i32 - 1;
    8 * level + if moves_down { -1 } else { 1 }
}

#[inline]
fn scale_of_eighths(d: f16, bits: u16) -> f32 {
    d.to_f32_const() * f32::from(2 * (bits & 7) + 1) * 0.125
}

impl Quantized for BlockIQ1S {
    const QUANTIZED_DTYPE: DType = DType::IQ1_S;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let qh = u32::from(self.qh[index / 32]);
        let high_bits = qh >> (index / 8 % 4 * 3);
        eighths(u32::from(self.qs[index / 8]) | high_bits << 8, qh >> 15 == 1, index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        scale_of_eighths(self.d, self.qh[index / 32] >> 12)
    }
}

impl BlockIQ1M {
    /// The unit of the scales, from the tops of the four `scales`.
    #[inline]
    pub fn unit([a, b, c, d]: [u16; 4]) -> f16 {
        f16::from_bits(a >> 12 | b >> 12 << 4 | c >> 12 << 8 | d >> 12 << 12)
    }
}

impl Quantized for BlockIQ1M {
    const QUANTIZED_DTYPE: DType = DType::IQ1_M;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let qh = u32::from(nibble(&self.qh, index / 8));
        eighths(u32::from(self.qs[index / 8]) | qh << 8, qh >> 3 == 1, index)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        scale_of_eighths(Self::unit(self.scales), self.scales[index / 64] >> (index / 16 % 4 * 3))
    }
}
