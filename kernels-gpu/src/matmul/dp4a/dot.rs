//! The arithmetic that the dp4a kernels share.

use simt::{dp4a, fma};

use crate::formats::{Format, Run};

/// Sixteen activations, each `scale · code`.
#[derive(Clone, Copy)]
pub struct ActivationRun {
    pub codes: [u32; 4],
    pub scale: f32,
    /// The sum of the codes, which a weight's minimum is multiplied with.
    pub sum: f32,
}

/// The sum of the signed bytes in `codes`.
pub fn sum_of(codes: &[u32]) -> i32 {
    codes.iter().fold(0, |sum, &word| dp4a(word, 0x0101_0101, sum))
}

// ANCHOR: dot
/// `total` plus the dot product of two runs of weights with two of activations.
///
/// If the two runs share their scales (`one_scale`), the floating-point work is done once for both.
pub fn add_dot<F: Format>(total: f32, w: [Run; 2], x: [ActivationRun; 2], one_scale: bool) -> f32 {
    let products = |run: usize, start: i32| {
        (0..4).fold(start, |sum, i| dp4a(w[run].codes[i], x[run].codes[i], sum))
    };
    // The activations' scale comes last, so that nothing overflows unless the result does.
    let add_scaled = |total: f32, run: usize, products: i32, sum: f32| {
        let scaled = w[run].scale * products as f32;
        fma(x[run].scale, if F::HAS_MIN { fma(w[run].min, sum, scaled) } else { scaled }, total)
    };
    if one_scale {
        add_scaled(total, 0, products(1, products(0, 0)), x[0].sum + x[1].sum)
    } else {
        (0..2).fold(total, |total, run| add_scaled(total, run, products(run, 0), x[run].sum))
    }
}
// ANCHOR_END: dot
