//! Fitting activations into f16s, which end at 65504.

use simt::max_magnitude;

/// A power of two that some activations are divided by, so that the largest ends just under 32768.
#[derive(Clone, Copy)]
pub struct Scaling {
    exponent: i32,
}

impl Scaling {
    /// For bf16s, which have the range of an f32 already.
    pub const NONE: Self = Self { exponent: 0 };

    /// For values whose [`largest`] magnitude has these bits.
    #[inline]
    pub fn for_largest(bits: u32) -> Self {
        // Both the power and its reciprocal must be normal numbers.
        Self { exponent: ((bits >> 23) as i32 - 127 - 14).max(-126) }
    }

    /// `value`, ready to be narrowed.
    #[inline]
    pub fn apply(self, value: f32) -> f32 {
        value * power_of_two(-self.exponent)
    }

    /// What a sum has to be multiplied by to undo it.
    #[inline]
    pub fn factor(self) -> f32 {
        power_of_two(self.exponent)
    }
}

/// The bits of the largest magnitude among `values`, which order as the magnitudes do.
#[inline]
pub fn largest(values: &[f32]) -> u32 {
    values.iter().copied().fold(0.0, max_magnitude).to_bits()
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}
