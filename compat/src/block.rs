//! What all block formats have in common.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::DType;

/// The unit that a [`DType`] is stored in: a block of values, or one plain number.
pub trait Block: Pod + Send + Sync {
    /// The type that is made of these blocks.
    const DTYPE: DType;
    /// How many values a block holds.
    const VALUES: usize = Self::DTYPE.block_values();
    /// How many bytes a block takes.
    const BYTES: usize = Self::DTYPE.block_bytes();

    /// Value `index` of the block, with the bits that ggml's dequantizer gives.
    fn value(&self, index: usize) -> f32;
}

/// A block of integer codes, in which `value = scale · (code − ZERO) + min`.
pub trait Quantized: Pod + Send + Sync {
    /// The type that is made of these blocks.
    const QUANTIZED_DTYPE: DType;
    /// The code that stands for zero.
    const ZERO: i32 = 0;

    /// The code of value `index`: as it is stored, or as the format's table gives it.
    fn code(&self, index: usize) -> i32;

    /// The step between neighbouring codes at value `index`. Sub-blocks of 16 values always share it.
    fn scale(&self, index: usize) -> f32;

    /// What is added to value `index`, in formats that are not symmetric around zero.
    fn min(&self, _index: usize) -> Option<f32> {
        None
    }
}

impl<Q: Quantized> Block for Q {
    const DTYPE: DType = {
        assert!(
            size_of::<Q>() == Q::QUANTIZED_DTYPE.block_bytes(),
            "a block must have ggml's size"
        );
        Q::QUANTIZED_DTYPE
    };

    #[inline]
    fn value(&self, index: usize) -> f32 {
        let scaled = self.scale(index) * (self.code(index) - Q::ZERO) as f32;
        // Adding a zero instead would turn −0 into +0, which ggml doesn't.
        self.min(index).map_or(scaled, |min| scaled + min)
    }
}

/// A plain floating-point number: a block of one value.
pub trait Float: Block {
    /// The nearest number to `value`, ties to even.
    fn from_f32(value: f32) -> Self;
}

macro_rules! float {
    ($float:ty, $dtype:ident, $narrow:expr) => {
        impl Block for $float {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn value(&self, _index: usize) -> f32 {
                f32::from(*self)
            }
        }

        impl Float for $float {
            #[inline]
            fn from_f32(value: f32) -> Self {
                $narrow(value)
            }
        }
    };
}

float!(f32, F32, core::convert::identity);
float!(f16, F16, f16::from_f32);
float!(bf16, BF16, bf16::from_f32);

/// Indices and positions.
macro_rules! integer {
    ($integer:ty, $dtype:ident) => {
        impl Block for $integer {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn value(&self, _index: usize) -> f32 {
                *self as f32
            }
        }
    };
}

integer!(i32, I32);
integer!(i64, I64);
