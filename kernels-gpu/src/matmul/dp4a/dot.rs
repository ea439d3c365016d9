//! The arithmetic that the kernels on integer dot products share.

use simt::{dp2a_hi, dp2a_lo, dp4a, fma};

use crate::formats::{Format, SubBlock};
use crate::matmul::prologue::quantize::FourCodes;

/// The sixteen activations that meet a sub-block of weights, each `scale · code`.
#[derive(Clone, Copy)]
pub struct ActivationBlock<const BYTES: usize> {
    /// In the order of the values.
    pub codes: [FourCodes<BYTES>; 4],
    /// The step between codes.
    pub scale: f32,
    /// The sum of the codes, which the weights' minimum is multiplied with.
    pub sum: f32,
}

/// Whether the two sub-blocks of weights, and the activations that they meet, have one scale each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scales {
    /// They do, so the floating-point work is done once for both.
    Shared,
    /// They may not.
    Separate,
}

// ANCHOR: dot
/// `sum` plus the products of four weights with four activations.
#[inline]
fn dot_four<const BYTES: usize>(weights: u32, x: FourCodes<BYTES>, sum: i32) -> i32 {
    match x[..] {
        [four] => dp4a(weights, four, sum),
        [first_two, last_two] => dp2a_hi(last_two, weights, dp2a_lo(first_two, weights, sum)),
        _ => unreachable!("a code has one byte or two"),
    }
}

/// `total` plus the dot product of two sub-blocks of weights with their activations.
pub fn add_dot<F: Format, const BYTES: usize>(
    total: f32,
    w: [SubBlock; 2],
    x: [ActivationBlock<BYTES>; 2],
    scales: Scales,
) -> f32 {
    let products = |which: usize, start: i32| {
        (0..4).fold(start, |sum, i| dot_four(w[which].codes[i], x[which].codes[i], sum))
    };
    if scales == Scales::Shared {
        let both = ActivationBlock { sum: x[0].sum + x[1].sum, ..x[0] };
        add_scaled::<F, BYTES>(total, products(1, products(0, 0)), w[0], both)
    } else {
        let total = add_scaled::<F, BYTES>(total, products(0, 0), w[0], x[0]);
        add_scaled::<F, BYTES>(total, products(1, 0), w[1], x[1])
    }
}

/// `total` plus what the integer `products` of `w` and `x` stand for.
fn add_scaled<F: Format, const BYTES: usize>(
    total: f32,
    products: i32,
    w: SubBlock,
    x: ActivationBlock<BYTES>,
) -> f32 {
    // Scales that can be huge come last or meet each other first, so that nothing overflows unless the result does.
    if F::HAS_WIDE_SCALES {
        return fma(w.scale * x.scale, products as f32, total);
    }
    let scaled = w.scale * products as f32;
    fma(x.scale, if F::HAS_MIN { fma(w.min, x.sum, scaled) } else { scaled }, total)
}
// ANCHOR_END: dot

/// The sum of all the codes.
pub fn sum_of<const BYTES: usize>(codes: &[FourCodes<BYTES>]) -> i32 {
    const FOUR_ONES: u32 = 0x0101_0101;
    codes.iter().fold(0, |sum, &four| dot_four(FOUR_ONES, four, sum))
}
