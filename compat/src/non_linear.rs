//! Blocks whose 4-bit codes name 16 unevenly spaced levels, which lie closer together near zero.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{DType, Quantized};

/// 32 levels that share a scale: `value = d · level`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ4NL {
    /// The scale.
    pub d: f16,
    /// Values 0..16 in the low nibbles, and values 16..32 in the high ones.
    pub qs: [u8; 16],
}

impl BlockIQ4NL {
    /// What each nibble stands for.
    pub const LEVELS: [i8; 16] =
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
}

impl Quantized for BlockIQ4NL {
    const QUANTIZED_DTYPE: DType = DType::IQ4_NL;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        Self::LEVELS[usize::from(self.qs[index % 16] >> (index / 16 * 4) & 0xF)].into()
    }

    #[inline]
    fn scale(&self, _index: usize) -> f32 {
        self.d.to_f32_const()
    }
}

/// 256 of the same levels, with a 6-bit scale for each 32: `value = d · (scale − 32) · level`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ4XS {
    /// The unit of the scales.
    pub d: f16,
    /// The high two bits of each scale, from the lowest bits up.
    pub scales_h: u16,
    /// Their low nibbles.
    pub scales_l: [u8; 4],
    /// Each 32 codes, as in [`BlockIQ4NL`].
    pub qs: [[u8; 16]; 8],
}

impl Quantized for BlockIQ4XS {
    const QUANTIZED_DTYPE: DType = DType::IQ4_XS;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        BlockIQ4NL { d: self.d, qs: self.qs[index / 32] }.code(index % 32)
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        let low = self.scales_l[index / 64] >> (index / 32 % 2 * 4) & 0xF;
        let high = (self.scales_h >> (index / 32 * 2) & 3) as u8;
        self.d.to_f32_const() * (f32::from(low | high << 4) - 32.0)
    }
}
