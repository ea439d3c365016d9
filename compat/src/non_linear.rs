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
