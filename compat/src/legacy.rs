//! The formats with 32 values in a block.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{DType, Quantized};

// ANCHOR: q4_0
/// 4-bit codes, symmetric: `value = d · (q − 8)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ4_0 {
    /// The scale.
    pub d: f16,
    /// Byte `j` holds code `j` in its low nibble and code `j + 16` in its high one.
    pub qs: [u8; 16],
}
// ANCHOR_END: q4_0

/// 4-bit codes above a minimum: `value = d · q + m`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ4_1 {
    /// The scale.
    pub d: f16,
    /// The minimum.
    pub m: f16,
    /// The codes, as in [`BlockQ4_0`].
    pub qs: [u8; 16],
}

/// 5-bit codes, symmetric: `value = d · (q − 16)`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ5_0 {
    /// The scale.
    pub d: f16,
    /// Bit `j` is the fifth bit of code `j`.
    pub qh: [u8; 4],
    /// The low four bits of the codes, as in [`BlockQ4_0`].
    pub qs: [u8; 16],
}

/// 5-bit codes above a minimum: `value = d · q + m`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ5_1 {
    /// The scale.
    pub d: f16,
    /// The minimum.
    pub m: f16,
    /// Bit `j` is the fifth bit of code `j`.
    pub qh: [u8; 4],
    /// The low four bits of the codes, as in [`BlockQ4_0`].
    pub qs: [u8; 16],
}

/// 8-bit codes: `value = d · q`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ8_0 {
    /// The scale.
    pub d: f16,
    /// The codes.
    pub qs: [i8; 32],
}

// ANCHOR: q8_1
/// 8-bit codes with their sum, for activations: `value = d · q`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockQ8_1 {
    /// The scale.
    pub d: f16,
    /// The sum of the values: `d · Σq`, or `Σx` of the original floats if llama.cpp's CUDA code
    /// wrote it. It is infinite from 65520 up.
    pub s: f16,
    /// The codes.
    pub qs: [i8; 32],
}
// ANCHOR_END: q8_1

const _: () = {
    assert!(size_of::<BlockQ4_0>() == 18);
    assert!(size_of::<BlockQ4_1>() == 20);
    assert!(size_of::<BlockQ5_0>() == 22);
    assert!(size_of::<BlockQ5_1>() == 24);
    assert!(size_of::<BlockQ8_0>() == 34);
    assert!(size_of::<BlockQ8_1>() == 36);
};

#[inline]
fn nibble(qs: &[u8; 16], index: usize) -> i32 {
    i32::from(qs[index % 16] >> (index / 16 * 4) & 0xF)
}

#[inline]
fn five_bits(qs: &[u8; 16], qh: [u8; 4], index: usize) -> i32 {
    nibble(qs, index) | ((u32::from_le_bytes(qh) >> index & 1) << 4) as i32
}

/// The legacy formats differ only in their codes, their zero and whether they have a minimum.
macro_rules! legacy {
    ($block:ty, $dtype:ident, zero $zero:literal, $(min $min:ident,)? code $code:expr) => {
        impl Quantized for $block {
            const QUANTIZED_DTYPE: DType = DType::$dtype;
            const ZERO: i32 = $zero;

            #[inline]
            fn code(&self, index: usize) -> i32 {
                let code: fn(&Self, usize) -> i32 = $code;
                code(self, index)
            }

            #[inline]
            fn scale(&self, _index: usize) -> f32 {
                self.d.to_f32_const()
            }

            $(
                #[inline]
                fn min(&self, _index: usize) -> Option<f32> {
                    Some(self.$min.to_f32_const())
                }
            )?
        }
    };
}

legacy!(BlockQ4_0, Q4_0, zero 8, code |block, i| nibble(&block.qs, i));
legacy!(BlockQ4_1, Q4_1, zero 0, min m, code |block, i| nibble(&block.qs, i));
legacy!(BlockQ5_0, Q5_0, zero 16, code |block, i| five_bits(&block.qs, block.qh, i));
legacy!(BlockQ5_1, Q5_1, zero 0, min m, code |block, i| five_bits(&block.qs, block.qh, i));
legacy!(BlockQ8_0, Q8_0, zero 0, code |block, i| block.qs[i].into());
legacy!(BlockQ8_1, Q8_1, zero 0, code |block, i| block.qs[i].into());
