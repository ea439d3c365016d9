//! Products of f32s on tensor cores, which keep only 11 bits of each operand.
//!
//! A recurrent state is read and written thousands of times, so it needs them all. Each number is therefore split into the bits
//! that a tensor core keeps and the rest. Of the four products of the parts, that of the two rests is too small to matter.

use core::array::from_fn;

use simt::tensor::Accumulator;
use simt::warp;

/// A lane's numbers of an operand, in two parts that add up to them.
#[derive(Clone, Copy)]
pub struct Split<const N: usize> {
    high: [f32; N],
    low: [f32; N],
}

impl<const N: usize> Split<N> {
    #[inline]
    pub fn new(values: [f32; N]) -> Self {
        let rest = |value: f32| value - f32::from_bits(value.to_bits() & warp::TF32_BITS);
        // The tensor core cuts the first part short by itself.
        Self { high: values, low: values.map(rest) }
    }
}

/// `C += A · Bᵀ` for several products, with the layouts of [`warp::mma_tf32`]. `operands` gives those of each.
///
/// An `mma` takes many times as long to finish as to start, so the products take turns.
#[inline(always)]
pub fn multiply<const N: usize>(
    sums: &mut [Accumulator; N],
    operands: impl Fn(usize) -> (Split<4>, Split<2>),
) {
    let operands: [_; N] = from_fn(operands);
    for term in 0..3 {
        for i in 0..N {
            let (a, b) = operands[i];
            let (a, b) = [(a.low, b.high), (a.high, b.low), (a.high, b.high)][term];
            warp::mma_tf32(a, b, &mut sums[i]);
        }
    }
}
