//! Floats of 8 bits: a sign, four bits of exponent and three of mantissa (E4M3).

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{Block, DType, Float};

/// A number up to ±448. There is no infinity, and a NaN has all bits but the sign set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

impl F8E4M3 {
    /// How many times as large it is as its [`shifted`](Self::shifted) form.
    pub const SHIFTED_UNIT: f32 = 256.0;
    const SIGN: u8 = 0x80;
    const NAN: u8 = 0x7F;

    /// The f16 that has the same fields, and so another bias of the exponent.
    #[inline]
    pub fn shifted(self) -> f16 {
        let (sign, magnitude) = (self.0 & Self::SIGN, self.0 & !Self::SIGN);
        let bits = u16::from(sign) << 8 | u16::from(magnitude) << 7;
        if magnitude == Self::NAN { f16::NAN } else { f16::from_bits(bits) }
    }
}

impl Block for F8E4M3 {
    const DTYPE: DType = DType::F8_E4M3;

    #[inline]
    fn value(&self, _index: usize) -> f32 {
        self.shifted().to_f32_const() * Self::SHIFTED_UNIT
    }
}

/// As in ggml, whatever is too large becomes the largest number.
impl Float for F8E4M3 {
    #[inline]
    fn from_f32(value: f32) -> Self {
        const LARGEST: f32 = 448.0;
        const LEAST_NORMAL: f32 = 1.0 / 64.0;
        /// From here on an f32 counts in steps of 2⁻⁹, as the subnormals do.
        const ROUNDER: f32 = 16384.0;
        const DROPPED_BITS: u32 = 20;
        const BIAS_DIFFERENCE: u32 = (127 - 7) << 3;
        if value.is_nan() {
            return Self(Self::NAN);
        }
        let magnitude = value.abs().min(LARGEST);
        let code = if magnitude < LEAST_NORMAL {
            (magnitude + ROUNDER).to_bits()
        } else {
            // Adding just under half a step, and one more to an odd code, rounds ties to even.
            let (bits, under_half) = (magnitude.to_bits(), (1 << (DROPPED_BITS - 1)) - 1);
            ((bits + under_half + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS) - BIAS_DIFFERENCE
        };
        Self(code as u8 | if value.is_sign_negative() { Self::SIGN } else { 0 })
    }
}
