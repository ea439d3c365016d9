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

    /// Fills `values`, which must be as many as it holds.
    #[inline]
    fn decode(&self, values: &mut [f32]) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.value(index);
        }
    }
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
        dequantize(self.scale(index), self.code(index) - Q::ZERO, self.min(index))
    }

    /// Each scale is worked out once. Two sub-blocks at a time share most of their bytes, and leave loops that
    /// the compiler vectorizes.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "with iterators, the K-quants take four times as long"
    )]
    fn decode(&self, values: &mut [f32]) {
        const SUB_BLOCK: usize = 16;
        let (pairs, _) = values[..Self::VALUES].as_chunks_mut::<{ 2 * SUB_BLOCK }>();
        for (number, pair) in pairs.iter_mut().enumerate() {
            let first = number * 2 * SUB_BLOCK;
            let scale_and_min = |index| (self.scale(index), self.min(index));
            let both = [scale_and_min(first), scale_and_min(first + SUB_BLOCK)];
            for half in 0..2 {
                let (start, (scale, min)) = (half * SUB_BLOCK, both[half]);
                for i in 0..SUB_BLOCK {
                    pair[start + i] =
                        dequantize(scale, self.code(first + start + i) - Q::ZERO, min);
                }
            }
        }
    }
}

#[inline]
fn dequantize(scale: f32, steps: i32, min: Option<f32>) -> f32 {
    let scaled = scale * steps as f32;
    // Adding a zero instead would turn −0 into +0, which ggml doesn't.
    min.map_or(scaled, |min| scaled + min)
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
