//! The I-quants: 256 values in a block, which names them eight at a time by a point of a grid.

mod grids;

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{DType, Quantized};

/// A 10-bit index and eight signs for each eight values: `value = d · (scale + ½) / 4 · ±magnitude`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockIQ2S {
    /// The unit of the sub-blocks' scales.
    pub d: f16,
    /// The low eight bits of the 32 indices, and then a bit for each value that is negative.
    pub qs: [u8; 64],
    /// The high two bits of the indices, from the lowest bits up.
    pub qh: [u8; 8],
    /// A nibble for each sub-block of 16, the low one first.
    pub scales: [u8; 8],
}

impl BlockIQ2S {
    /// The magnitudes that values can have.
    pub const MAGNITUDES: [u8; 3] = grids::IQ2_S_MAGNITUDES;

    /// Point `index` of the grid's 1024. Its nibble `i` says which of the magnitudes value `i` has.
    #[inline]
    pub fn grid_point(index: u32) -> u32 {
        grids::IQ2_S[index as usize % grids::IQ2_S.len()]
    }
}

impl Quantized for BlockIQ2S {
    const QUANTIZED_DTYPE: DType = DType::IQ2_S;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let (point, within) = (index / 8, index % 8);
        let high_bits = self.qh[point / 4] >> (point % 4 * 2) & 3;
        let choices = Self::grid_point(u32::from(self.qs[point]) | u32::from(high_bits) << 8);
        let magnitude = i32::from(Self::MAGNITUDES[(choices >> (4 * within) & 0xF) as usize]);
        if self.qs[32 + point] >> within & 1 == 0 { magnitude } else { -magnitude }
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        let scale = self.scales[index / 32] >> (index / 16 % 2 * 4) & 0xF;
        self.d.to_f32_const() * (0.5 + f32::from(scale)) * 0.25
    }
}
