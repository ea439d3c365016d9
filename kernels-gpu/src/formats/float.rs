//! The plain numbers.

use core::convert::identity;

use compat::{F8E4M3, bf16, f16};
use simt::{f16_to_f32, f32_to_bf16, f32_to_f16};

/// A plain number that kernels can read and write.
pub trait Float: compat::Float {
    /// The same number, as an f32.
    fn widen(self) -> f32;
    /// The nearest number to `value`.
    fn narrow(value: f32) -> Self;
}

macro_rules! float {
    ($float:ty, $widen:expr, $narrow:expr) => {
        impl Float for $float {
            #[inline]
            fn widen(self) -> f32 {
                $widen(self)
            }

            #[inline]
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }
        }
    };
}

float!(f32, identity, identity);
float!(f16, f16_to_f32, f32_to_f16);
float!(bf16, |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16), f32_to_bf16);
float!(
    F8E4M3,
    |value: F8E4M3| f16_to_f32(value.shifted()) * F8E4M3::SHIFTED_UNIT,
    <F8E4M3 as compat::Float>::from_f32
);
