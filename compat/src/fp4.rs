//! Blocks of 4-bit floats: a sign, two bits of exponent and one of mantissa (E2M1).

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{DType, F8E4M3, Quantized};

/// 32 such floats that share a power of two: `value = 2^(e − 127) · float`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockMXFP4 {
    /// The exponent of the scale, which has no sign and no mantissa (E8M0).
    pub e: u8,
    /// Values 0..16 in the low nibbles, and values 16..32 in the high ones.
    pub qs: [u8; 16],
}

impl BlockMXFP4 {
    /// Twice what each nibble stands for, which is an integer.
    pub const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

    /// Half the scale of a block with exponent `e`. As in ggml, 255 is a number like the others.
    #[inline]
    pub fn half_scale(e: u8) -> f32 {
        /// 2⁻¹²⁸, which is subnormal, as is the next.
        const LEAST: u32 = 1 << 21;
        f32::from_bits(if e < 2 { LEAST << e } else { u32::from(e - 1) << 23 })
    }
}

impl Quantized for BlockMXFP4 {
    const QUANTIZED_DTYPE: DType = DType::MXFP4;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        Self::DOUBLED[usize::from(self.qs[index % 16] >> (index / 16 * 4) & 0xF)].into()
    }

    #[inline]
    fn scale(&self, _index: usize) -> f32 {
        Self::half_scale(self.e)
    }
}

/// 64 such floats, with an 8-bit float as the scale of each 16: `value = d · float`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockNVFP4 {
    /// The scales, as E4M3. As in ggml, their signs are ignored, and `0x7F` is zero.
    pub d: [u8; 4],
    /// For each sub-block, values 0..8 in the low nibbles, and values 8..16 in the high ones.
    pub qs: [[u8; 8]; 4],
}

impl BlockNVFP4 {
    /// How many times as large half a scale is as its [`shifted`](Self::shifted) form.
    pub const SHIFTED_UNIT: f32 = F8E4M3::SHIFTED_UNIT / 2.0;

    /// The f16 that has the same exponent and mantissa as a `scale`.
    #[inline]
    pub fn shifted(scale: u8) -> f16 {
        f16::from_bits(if scale == 0x7F { 0 } else { u16::from(scale & 0x7F) << 7 })
    }
}

impl Quantized for BlockNVFP4 {
    const QUANTIZED_DTYPE: DType = DType::NVFP4;

    #[inline]
    fn code(&self, index: usize) -> i32 {
        let nibble = self.qs[index / 16][index % 8] >> (index / 8 % 2 * 4) & 0xF;
        BlockMXFP4::DOUBLED[usize::from(nibble)].into()
    }

    #[inline]
    fn scale(&self, index: usize) -> f32 {
        Self::shifted(self.d[index / 16]).to_f32_const() * Self::SHIFTED_UNIT
    }
}
